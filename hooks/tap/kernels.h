// The kernels that the tap puts into LibTorch's dispatcher. Each passes its call on, to the back end's own kernel.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <ATen/core/dispatch/Dispatcher.h>

#include "hooks/tap/call.h"

namespace apex_hooks::tap {

inline c10::DispatchKeySet below_tap(c10::DispatchKeySet keys) {
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  return keys & kBelow;
}

/// Op::redispatch(), inlined. That one has just called the tap, and were it to call the back end too, the processor
/// would often guess wrong where its call leads.
template <class Op, class... Arguments>
[[gnu::always_inline]] inline decltype(auto) pass_on(c10::DispatchKeySet keys, Arguments&&... arguments) {
  static const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name).template typed<typename Op::schema>();
  return handle.redispatch(below_tap(keys), std::forward<Arguments>(arguments)...);
}

/// Boxing costs more than counting does, so operators that jobs call often have a kernel of their own signature.
/// `op` must live for ever.
std::optional<c10::KernelFunction> unboxed_kernel(const c10::OperatorName& name, const Operator& op);
c10::KernelFunction boxed_kernel(const Operator& op);

/// Kernels that count nothing, but tell the thread's recorder what it will need to know.
struct Lookout {
  c10::OperatorName op;
  c10::KernelFunction kernel;
  bool is_needed_on_cpu = true;
};
std::vector<Lookout> lookouts();
Lookout conversion_lookout();

using JobFormula = std::function<std::int64_t(c10::ArrayRef<c10::IValue>)>;

/// An operator that is not in the table.
struct OtherOperator {
  explicit OtherOperator(const std::string& name);

  Operator op;
  std::atomic<const JobFormula*> formula = nullptr;
  bool is_heavy = false;  // if not, it is a job's own, and is uncounted only where nothing inside it is counted
};
c10::KernelFunction boxed_kernel(const OtherOperator& other);

}  // namespace apex_hooks::tap
