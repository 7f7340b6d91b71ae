#include "hooks/tap/bypass.h"

#include <algorithm>
#include <set>
#include <utility>

#include "hooks/tap/recorder.h"

namespace apex_hooks::tap {
namespace {

struct KernelNames : std::set<std::string> {};

const std::string& kept(const std::string& name) {
  const auto lock = lock_shared_state();
  return *immortal<KernelNames>().insert(name).first;
}

}  // namespace

std::optional<std::uint64_t> operators_seen() {
  const Recorder* const recorder = Recorder::if_counting();
  return recorder != nullptr ? std::optional(recorder->calls()) : std::nullopt;
}

void mark_uncounted(const std::string& kernel) {
  if (Recorder* const recorder = Recorder::if_counting()) recorder->record_uncounted(kept(kernel));
}

Uncounting::Uncounting() : before_(std::exchange(Recorder::of_this_thread().inside_operator, true)) {}

Uncounting::~Uncounting() { Recorder::of_this_thread().inside_operator = before_; }

Recomputing::Recomputing(std::vector<std::pair<Sizes, Sizes>> operands)
    : operands_(std::move(operands)), before_(std::exchange(Recorder::of_this_thread().recomputing, this)) {}

Recomputing::~Recomputing() { Recorder::of_this_thread().recomputing = before_; }

bool Recomputing::claims(const Call& call) {
  if (call.op.formula->is_backward) return false;
  const auto fits = [](const Sizes& sizes, const at::Tensor& tensor) {
    return std::ranges::equal(sizes, tensor.sizes(),
                              [](auto wanted, auto size) { return wanted < 0 || wanted == size; });
  };
  const auto found = std::ranges::find_if(
      operands_, [&](const auto& pair) { return fits(pair.first, call.left()) && fits(pair.second, call.right()); });
  if (found == operands_.end()) return false;
  operands_.erase(found);
  return true;
}

}  // namespace apex_hooks::tap
