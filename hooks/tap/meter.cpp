#include "hooks/meter.h"

#include <algorithm>
#include <utility>

#include <ATen/core/TensorBody.h>

#include "common/names.h"
#include "hooks/tap/audience.h"
#include "hooks/tap/install.h"
#include "hooks/tap/notes.h"
#include "hooks/tap/watch.h"
#include "hooks/tap/weights.h"

namespace apex_hooks {

Meter::Meter() : book_(std::make_shared<tap::Book>()) {
  tap::install();
  const auto lock = tap::lock_shared_state();
  tap::audience().join(book_);
}

Meter::~Meter() {
  tap::Notes::count_step();
  const auto lock = tap::lock_shared_state();
  book_->bind({});  // threads keep the book for a while, and must not call the job's function
  tap::audience().leave(*book_);
  for (const tap::BoundWeight& weight : bound_) tap::unbind_weight(weight.place);
}

void Meter::bind(const std::vector<NamedWeight>& weights, std::function<bool(const std::string&)> replicated,
                 bool second_copy) {
  tap::install();
  // The graph traces a trainable weight's casts. Beyond that, watching them is for where it decides what is a
  // duplicate, and for accelerators, where autocast is the rule and a launch dwarfs the cost.
  const auto is_plain = [](const NamedWeight& weight) {
    return weight.tensor->is_cpu() && weight.tensor->requires_grad();
  };
  if (second_copy || !std::ranges::all_of(weights, is_plain)) tap::watch_conversions();
  tap::Book::Binding binding = {.replicated = std::move(replicated), .second_copy = second_copy};
  binding.weights.reserve(weights.size());
  for (const NamedWeight& weight : weights) {
    binding.weights.push_back({.name = weight.name, .replicated = second_copy && binding.replicated(weight.name)});
  }

  const auto lock = tap::lock_shared_state();
  // The old weights go last, so that those which stay keep their ids, which notes and captured graphs hold.
  const std::vector<tap::BoundWeight> old = std::exchange(bound_, {});
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (const auto bound = tap::bind_weight(*weights[i].tensor)) binding.weights[i].id = bound_.emplace_back(*bound).id;
  }
  for (const tap::BoundWeight& weight : old) tap::unbind_weight(weight.place);
  tap::audience().bind(*book_, std::move(binding));
}

[[gnu::hot]] Tally Meter::take() { return book_->take(); }

[[gnu::hot]] std::int64_t Meter::no_grad_withdrawn() const { return book_->no_grad_withdrawn(); }

void Meter::set_paused(bool paused) { book_->set_paused(paused); }

[[gnu::hot]] void Meter::close_step() {
  book_->close_step();
  tap::Notes::count_step();
  tap::install();  // a library of operators may have been loaded in this step
}

std::vector<WeightWork> Meter::by_weight() const { return book_->by_weight(); }

std::map<std::string, std::int64_t> Meter::uncounted() const { return book_->uncounted(); }

std::int64_t Meter::unread_masks() const { return book_->unread_masks(); }

std::string Meter::last_module() const {
  const tap::Name weight = book_->last_weight();
  return weight != nullptr ? std::string(module_of(*weight)) : "";
}

std::uint64_t Meter::activity() const { return book_->activity(); }

Watch::Watch(const std::vector<NamedWeight>& weights) {
  meter_.bind(weights, {}, false);
  const auto lock = tap::lock_shared_state();
  tap::audience().add_watches(1);
}

Watch::~Watch() {
  const auto lock = tap::lock_shared_state();
  tap::audience().add_watches(-1);
}

}  // namespace apex_hooks
