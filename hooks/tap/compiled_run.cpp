#include "hooks/tap/compiled_run.h"

#include <algorithm>

#include "hooks/tap/recorder.h"

namespace apex_hooks::tap {
namespace {

constexpr std::size_t kMostHalves = 8;  // a frozen weight's stays alone, and the memory that it names is used again

bool fits(const CompiledRun::Sizes& sizes, const at::Tensor& tensor) {
  return std::ranges::equal(sizes, tensor.sizes(), [](auto wanted, auto size) { return wanted < 0 || wanted == size; });
}

}  // namespace

CompiledRun::CompiledRun(bool trains, std::vector<Operands> recomputed)
    : trains_(trains),
      recomputed_(std::move(recomputed)),
      outer_(std::exchange(Recorder::of_this_thread().compiled, this)) {}

CompiledRun::~CompiledRun() { Recorder::of_this_thread().compiled = outer_; }

bool CompiledRun::recomputes(const Call& call) {
  if (call.op.formula->is_backward) return false;
  const auto found = std::ranges::find_if(
      recomputed_, [&](const Operands& it) { return fits(it.first, call.left()) && fits(it.second, call.right()); });
  if (found == recomputed_.end()) return false;
  recomputed_.erase(found);
  return true;
}

bool CompiledRun::Half::completes(const Half& other) const {
  const auto is_shared = [&](const void* it) { return it == other.operands.first || it == other.operands.second; };
  return uses_weight != other.uses_weight && weight_elements == other.weight_elements &&
         (is_shared(operands.first) || is_shared(operands.second));
}

void CompiledRun::find_owner(const Call& call, WeightId weight, bool weight_is_left, Entry& entry, Outlet& outlet) {
  const bool is_product = call.op.formula->family == Family::product;
  if (weight != kNoWeight) {
    latest_weight_ = weight;
  } else if (latest_weight_ != kNoWeight && (!is_product || call.result.dim() > 2)) {
    entry.owner = {latest_weight_, Relation::attention, entry.owner.classing};
  }
  if (!is_product) return;

  const at::Tensor& like_weight = weight == kNoWeight ? call.result : weight_is_left ? call.left() : call.right();
  const Half half = {
      {call.left().const_data_ptr(), call.right().const_data_ptr()}, like_weight.numel(), weight != kNoWeight, entry};
  const auto other = std::ranges::find_if(halves_, [&](const Half& it) { return half.completes(it); });
  if (other == halves_.end()) {
    halves_.push_front(half);
    if (halves_.size() > kMostHalves) halves_.pop_back();
    return;
  }
  if (half.uses_weight) {
    const Entry& booked = other->entry;
    outlet.add({booked.owner, booked.arithmetic, booked.phase, -booked.flops});
    outlet.add({entry.owner, booked.arithmetic, booked.phase, booked.flops});
  } else {
    entry.owner = other->entry.owner;
  }
  halves_.erase(other);
}

}  // namespace apex_hooks::tap
