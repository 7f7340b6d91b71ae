#include "hooks/shapes/observer.h"

#include <utility>

#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>

namespace apex_hooks {
namespace {

// LibTorch hands a thread's callbacks on to the threads that work for it. There, this is null.
thread_local OperatorObserver* current = nullptr;

template <class Visitor>
void for_each_tensor_in(const c10::IValue& value, const Visitor& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) for_each_tensor_in(item, visit);
}

bool is_written(const c10::Argument& argument) {
  // The schemas of batch norm do not own up to changing its statistics.
  return (argument.alias_info() && argument.alias_info()->isWrite()) || argument.name().starts_with("running_");
}

struct Nested : at::ObserverContext {};

}  // namespace

struct OperatorObserver::Callbacks {
  static std::unique_ptr<at::ObserverContext> start(const at::RecordFunction& function) {
    if (!current) return nullptr;
    const std::optional<c10::FunctionSchema> schema = function.operator_schema();
    if (!schema && function.scope() != at::RecordScope::BACKWARD_FUNCTION) return nullptr;  // a profiler's label
    if (schema) {
      OperatorCall call{schema->name(), {}, current->depth_ == 0};
      const auto inputs = function.inputs();
      for (std::size_t i = 0; i < std::min(inputs.size(), schema->arguments().size()); ++i) {
        const c10::Argument& argument = schema->arguments()[i];
        for_each_tensor_in(inputs[i], [&](const at::Tensor& tensor) {
          call.operands.push_back({argument.name(), tensor, is_written(argument)});
        });
      }
      const at::DisableRecordFunctionGuard unobserved;
      for (OperatorListener* listener : current->listeners_) listener->before(call);
    }
    ++current->depth_;
    return std::make_unique<Nested>();
  }

  static void end(const at::RecordFunction& function, at::ObserverContext* nested) {
    if (!nested || !current || --current->depth_ > 0 || function.scope() != at::RecordScope::FUNCTION) return;
    std::vector<at::Tensor> results;
    for (const c10::IValue& output : function.outputs()) {
      for_each_tensor_in(output, [&](const at::Tensor& tensor) { results.push_back(tensor); });
    }
    for (OperatorListener* listener : current->listeners_) listener->after(results);
  }
};

OperatorObserver::OperatorObserver(std::vector<OperatorListener*> listeners)
    : listeners_(std::move(listeners)),
      outer_(std::exchange(current, this)),
      was_recording_(at::isRecordFunctionEnabled()) {
  at::enableRecordFunction(true);
  if (outer_) return;  // its callback serves
  handle_ = at::addThreadLocalCallback(at::RecordFunctionCallback(Callbacks::start, Callbacks::end)
                                           .needsInputs(true)
                                           .needsOutputs(true)
                                           .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
}

OperatorObserver::~OperatorObserver() {
  if (!outer_) at::removeCallback(handle_);
  at::enableRecordFunction(was_recording_);
  current = outer_;
}

}  // namespace apex_hooks
