#include "hooks/tap/compiled_run.h"

#include <algorithm>
#include <optional>

#include "hooks/tap/recorder.h"

namespace apex_hooks::tap {
namespace {

constexpr std::size_t kMostHalves = 8;  // a frozen weight's stays alone, and the memory that it names is used again

bool fits(const CompiledGraph::Sizes& sizes, const at::Tensor& tensor) {
  return std::ranges::equal(sizes, tensor.sizes(), [](auto wanted, auto size) { return wanted < 0 || wanted == size; });
}

bool fits(const CompiledGraph::HeavyCall& wanted, const Call& call) {
  return wanted.is_backward_operator == call.op.formula->is_backward && fits(wanted.left, call.left()) &&
         fits(wanted.right, call.right());
}

bool fits(const std::vector<CompiledGraph::Sizes>& tensors, c10::ArrayRef<c10::IValue> arguments) {
  return std::ranges::all_of(arguments, [&](const c10::IValue& argument) {
    return !argument.isTensor() || !argument.toTensor().defined() ||
           std::ranges::any_of(tensors, [&](const auto& sizes) { return fits(sizes, argument.toTensor()); });
  });
}

template <class Item, class Test>
std::optional<Item> take_first(std::deque<Item>& items, const Test& test) {
  const auto found = std::ranges::find_if(items, test);
  if (found == items.end()) return std::nullopt;
  const Item item = *found;
  items.erase(found);
  return item;
}

}  // namespace

CompiledRun::CompiledRun(const CompiledGraph& graph, const std::vector<at::Tensor>& copied) : graph_(graph) {
  Recorder& recorder = Recorder::of_this_thread();
  for (const auto& call : graph.calls) expected_.push_back({&call, !call.has_gradient && !call.is_backward_operator});
  for (const auto& call : graph.forward_job_calls) expected_job_calls_.push_back(&call);
  for (std::size_t i = 0; i < graph.copied_operands.size(); ++i) {
    const WeightId weight = recorder.weights.find(copied.at(i));
    if (weight == kNoWeight) continue;
    const auto [place, is_left] = graph.copied_operands[i];
    expected_.at(place).weight = weight;
    expected_.at(place).weight_is_left = is_left;
  }
  outer_ = std::exchange(recorder.compiled, this);
}

CompiledRun::~CompiledRun() { Recorder::of_this_thread().compiled = outer_; }

void CompiledRun::follow(const Call& call) {
  if (job_depth_ > 0) return;  // all that a job's operator runs is of one kind
  current_ = take_first(expected_, [&](const Expected& it) { return fits(*it.call, call); }).value_or(Expected{});
}

CompiledRun::JobOperator::JobOperator(CompiledRun* run, const std::string& name, c10::ArrayRef<c10::IValue> arguments)
    : run_(run) {
  if (run == nullptr || run->job_depth_++ > 0) return;
  const auto is_this_call = [&](const auto* it) { return it->first == name && fits(it->second, arguments); };
  run->current_ = {.is_forward_work = take_first(run->expected_job_calls_, is_this_call).has_value()};
}

CompiledRun::JobOperator::~JobOperator() {
  if (run_ != nullptr) --run_->job_depth_;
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
    outlet.add(other->entry.undone());
    other->entry.owner = entry.owner;
    outlet.add(other->entry);
  } else {
    entry.owner = other->entry.owner;
  }
  halves_.erase(other);
}

}  // namespace apex_hooks::tap
