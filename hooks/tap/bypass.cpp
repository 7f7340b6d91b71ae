#include "hooks/tap/bypass.h"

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

void mark_conversions(const std::vector<at::Tensor>& copies, const std::vector<at::Tensor>& originals) {
  WeightFinder& weights = Recorder::of_this_thread().weights;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const WeightId weight = weights.find(originals.at(i));
    if (weight == kNoWeight || weights.find(copies[i]) == weight) continue;
    const auto lock = lock_shared_state();
    mark_weight_copy(copies[i], weight);
  }
}

Uncounting::Uncounting() : before_(std::exchange(Recorder::of_this_thread().inside_operator, true)) {}

Uncounting::~Uncounting() { Recorder::of_this_thread().inside_operator = before_; }

Rerun::Rerun()
    : before_(std::exchange(Recorder::of_this_thread().rerun_by(), torch::autograd::get_current_node().get())) {}

Rerun::~Rerun() { Recorder::of_this_thread().rerun_by() = before_; }

}  // namespace apex_hooks::tap
