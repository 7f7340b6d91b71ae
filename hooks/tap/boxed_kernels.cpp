#include <c10/util/SmallVector.h>

#include "hooks/tap/compiled_run.h"
#include "hooks/tap/kernels.h"
#include "hooks/tap/recorder.h"

namespace apex_hooks::tap {
namespace {

// A call's arguments, which the kernel below takes off the stack.
class KeptArguments {
 public:
  KeptArguments(const c10::OperatorHandle& handle, const c10::Stack& stack)
      : values_(stack.end() - std::ssize(handle.schema().arguments()), stack.end()) {
    for (const c10::IValue& value : values_) views_.emplace_back(value);
  }

  c10::ArrayRef<c10::IValue> values() const { return values_; }
  c10::ArrayRef<Argument> views() const { return views_; }

 private:
  static constexpr unsigned kMostArguments = 24;
  c10::SmallVector<c10::IValue, kMostArguments> values_;
  c10::SmallVector<Argument, kMostArguments> views_;
};

bool is_rehearsal(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, const c10::Stack& stack) {
  return std::ranges::any_of(
      torch::jit::last(stack, handle.schema().arguments().size()),
      [&](const c10::IValue& value) { return value.isTensor() && tap::is_rehearsal(keys, value.toTensor()); });
}

void pass_on_as_one(Recorder& recorder, const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                    c10::Stack* stack) {
  const Assigned inside(recorder.inside_operator, true);
  handle.redispatchBoxed(below_tap(keys), stack);
}

class TableKernel : public c10::OperatorKernel {
 public:
  explicit TableKernel(const Operator& op) : op_(op) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) const {
    Recorder* const recorder = Recorder::if_counting();
    if (recorder == nullptr) return handle.redispatchBoxed(below_tap(keys), stack);
    if (is_rehearsal(handle, keys, *stack)) return pass_on_as_one(*recorder, handle, keys, stack);

    const KeptArguments arguments(handle, *stack);
    at::Tensor result;
    Call call = {op_, arguments.views().data(), result};
    try {
      pass_on_as_one(*recorder, handle, keys, stack);
    } catch (c10::Error& error) {
      recorder->explain(error, call);
      throw;
    }
    const auto results = torch::jit::last(*stack, handle.schema().returns().size());
    if (!results.empty() && results.front().isTensor()) result = results.front().toTensor();
    recorder->record(call);
  }

 private:
  const Operator& op_;
};

// The job's formula has given the FLOPs, which are passed on as the third argument.
constexpr Formula kJobFormula = {"", "", [](const Call& call) { return std::optional(Cost{call[2].number()}); },
                                 Family::layer, Tf32Switch::none};

std::int64_t ask(Recorder& recorder, const JobFormula& formula, c10::ArrayRef<c10::IValue> arguments) noexcept {
  try {
    const Assigned inside(recorder.inside_operator, true);
    return formula(arguments);
  } catch (...) {
    return Argument::kNone;
  }
}

// The first floating-point tensor gives the arithmetic. The weight is the first matrix that is one.
std::array<Argument, 2> pick_operands(Recorder& recorder, c10::ArrayRef<Argument> arguments) noexcept {
  std::array<Argument, 2> picked;
  auto& [input, weight] = picked;
  for (const Argument& argument : arguments) {
    if (!argument.has_tensor()) continue;
    const at::Tensor& tensor = argument.tensor();
    if (!input.has_tensor() || (!input.tensor().is_floating_point() && tensor.is_floating_point())) input = argument;
    if (!weight.has_tensor() && tensor.dim() > 1 && recorder.weights.find(tensor) != kNoWeight) weight = argument;
  }
  if (!weight.has_tensor()) weight = input;
  return picked;
}

class OtherKernel : public c10::OperatorKernel {
 public:
  explicit OtherKernel(const OtherOperator& other) : other_(other) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) const {
    Recorder* const recorder = Recorder::if_counting();
    if (recorder == nullptr) return handle.redispatchBoxed(below_tap(keys), stack);
    if (is_rehearsal(handle, keys, *stack)) return pass_on_as_one(*recorder, handle, keys, stack);

    const CompiledRun::JobOperator running(recorder->compiled, other_.op.name,
                                           torch::jit::last(*stack, handle.schema().arguments().size()));
    if (const JobFormula* formula = other_.formula.load(std::memory_order_acquire)) {
      const KeptArguments arguments(handle, *stack);
      const std::int64_t flops = ask(*recorder, *formula, arguments.values());
      pass_on_as_one(*recorder, handle, keys, stack);
      record(*recorder, arguments.views(), flops);
    } else if (other_.is_heavy) {
      pass_on_as_one(*recorder, handle, keys, stack);
      recorder->record_uncounted(other_.op.name);
    } else {
      const std::uint64_t calls = recorder->calls();
      handle.redispatchBoxed(below_tap(keys), stack);
      if (recorder->calls() == calls) recorder->record_uncounted(other_.op.name);
    }
  }

 private:
  void record(Recorder& recorder, c10::ArrayRef<Argument> arguments, std::int64_t flops) const {
    if (flops < 0) return recorder.record_uncounted(other_.op.name);
    const auto [input, weight] = pick_operands(recorder, arguments);
    const Argument picked[] = {input, weight, Argument(flops)};
    const at::Tensor no_result;
    Call call = {other_.op, picked, no_result};
    recorder.record(call);
  }

  const OtherOperator& other_;
};

}  // namespace

OtherOperator::OtherOperator(const std::string& name) : op{name, &kJobFormula, {0, 1, 2}} {}

c10::KernelFunction boxed_kernel(const Operator& op) {
  return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<TableKernel>(op));
}

c10::KernelFunction boxed_kernel(const OtherOperator& other) {
  return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<OtherKernel>(other));
}

}  // namespace apex_hooks::tap
