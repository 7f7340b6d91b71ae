#include "hooks/tap/install.h"

#include <algorithm>
#include <deque>
#include <set>
#include <sstream>
#include <stdexcept>
#include <unordered_map>

#include <c10/util/StringUtil.h>

#include "common/names.h"
#include "hooks/tap/formulas.h"
#include "hooks/tap/kernels.h"

namespace apex_hooks::tap {
namespace {

using c10::DispatchKey;
using Registrations = std::vector<c10::RegistrationHandleRAII>;

constinit std::atomic<bool> operators_changed = true;
constinit std::atomic<bool> is_updating = false;

// It is called under the dispatcher's lock, and before the operator has kernels, so it cannot tap anything itself.
struct Listener : c10::OpRegistrationListener {
  void onOperatorRegistered(const c10::OperatorHandle& /*op*/) override { operators_changed = true; }
  void onOperatorDeregistered(const c10::OperatorHandle& /*op*/) override { operators_changed = true; }
};

// Where the tap must be to see the operator. One that only calls others is taken apart at the autograd key.
std::vector<DispatchKey> keys_for(const c10::OperatorHandle& op) {
  const auto has = [&](DispatchKey key) { return op.hasKernelForDispatchKey(key); };
  if (has(DispatchKey::BackendSelect)) return {};
  std::vector keys = {DispatchKey::BackendSelect};
  if (!has(DispatchKey::CompositeImplicitAutograd) || has(DispatchKey::Autograd) ||
      has(DispatchKey::CompositeExplicitAutograd) || has(DispatchKey::CompositeExplicitAutogradNonFunctional)) {
    return keys;
  }
  for (const DispatchKey backend : {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::XPU, DispatchKey::Meta}) {
    const DispatchKey autograd = c10::getAutogradKeyFromBackend(c10::toBackendComponent(backend));
    if (!has(backend) && !has(autograd)) keys.push_back(autograd);
  }
  return keys;
}

Registrations tap(const c10::OperatorHandle& op, const c10::KernelFunction& kernel,
                  const std::vector<DispatchKey>& keys) {
  Registrations registrations;
  registrations.reserve(keys.size());
  for (const DispatchKey key : keys) {
    registrations.push_back(c10::Dispatcher::singleton().registerImpl(op.operator_name(), key, kernel, std::nullopt,
                                                                      nullptr, "apex-hooks"));
  }
  return registrations;
}

Operator locate_arguments(const Formula& formula, const c10::FunctionSchema& schema) {
  Operator op = {schema.name(), &formula};
  op.positions.fill(Operator::kAbsent);
  std::istringstream names(formula.arguments);
  std::string name;
  for (std::size_t index = 0; names >> name; ++index) {
    if (const auto position = schema.argumentIndexWithName(name)) op.positions.at(index) = *position;
  }
  return op;
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

// Nothing says if a job's own operator is heavy, so all are watched. Of LibTorch's, the name says.
bool may_be_heavy(const c10::FunctionSchema& schema) {
  static const std::set<std::string_view> libtorch_namespaces = {"_c10d_functional",
                                                                 "_c10d_functional_autograd",
                                                                 "_dtensor",
                                                                 "_inductor_test",
                                                                 "_native",
                                                                 "_quantized",
                                                                 "_test",
                                                                 "c10d",
                                                                 "c10d_functional",
                                                                 "coor",
                                                                 "debug_mode_ops",
                                                                 "debugprims",
                                                                 "export",
                                                                 "flex_lib",
                                                                 "fsdp",
                                                                 "inductor",
                                                                 "inductor_prims",
                                                                 "mempool",
                                                                 "mkl",
                                                                 "mkldnn",
                                                                 "mkldnn_prepacked",
                                                                 "onednn",
                                                                 "onnx",
                                                                 "onnx_symbolic",
                                                                 "prim",
                                                                 "prims",
                                                                 "profiler",
                                                                 "quantization",
                                                                 "quantized",
                                                                 "quantized_decomposed",
                                                                 "rngprims",
                                                                 "sparse",
                                                                 "static_runtime",
                                                                 "streams",
                                                                 "symm_mem"};
  const std::string_view space = std::string_view(schema.name()).substr(0, schema.name().find("::"));
  const std::string_view name = std::string_view(schema.name()).substr(space.size());
  const auto is_tensor = [](const c10::Argument& argument) { return contains_any(argument.type()->str(), {"Tensor"}); };
  if (space == "aten" || std::ranges::none_of(schema.arguments(), is_tensor)) return false;
  if (!libtorch_namespaces.contains(space)) return true;
  return contains_any(name, {"linear", "conv", "matmul", "_mm", "lstm", "gru"}) &&
         !contains_any(name, {"pack", "reorder", "convert", "_foreach"});
}

class Installer {
 public:
  Installer() {
    for (const Formula& formula : formulas()) table_.emplace(std::string("aten::") + formula.op, &formula);
    for (const char* op : uncounted_operators()) heavy_.insert(std::string("aten::") + op);
  }

  void update() {
    auto& dispatcher = c10::Dispatcher::singleton();
    if (!listener_) {
      listener_ = dispatcher.addRegistrationListener(std::make_unique<Listener>());
      for (const Lookout& lookout : lookouts()) post(lookout);
    }
    is_updating = true;
    operators_changed = false;
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      if (const auto op = dispatcher.findSchema(name)) {
        update(*op);
      } else {
        tapped_.erase(name);  // its library is gone, and the name may be given to another operator
      }
    }
    is_updating = false;
  }

  void post(const Lookout& lookout) {
    if (tapped_.contains(lookout.op)) return;
    const c10::OperatorHandle op = *c10::Dispatcher::singleton().findSchema(lookout.op);
    std::vector<DispatchKey> keys = keys_for(op);
    if (!lookout.is_needed_on_cpu) std::erase(keys, DispatchKey::AutogradCPU);
    tapped_[lookout.op].registrations = tap(op, lookout.kernel, keys);
  }

  void set_formula(const std::string& name, JobFormula formula) {
    const std::vector<c10::OperatorHandle> overloads = overloads_of(name);
    for (const c10::OperatorHandle& op : overloads) {
      const auto tapped = tapped_.find(op.operator_name());
      const bool is_ours = tapped != tapped_.end() && !tapped->second.registrations.empty();
      if (table_.contains(op.operator_name().name)) {
        throw std::invalid_argument(c10::str("register_formula: ", name, " already has a built-in formula"));
      }
      if (op.hasKernelForDispatchKey(DispatchKey::BackendSelect) &&
          !(is_ours && others_.contains(op.operator_name()))) {
        throw std::invalid_argument(
            c10::str("register_formula: ", name, " cannot be counted, as it has a BackendSelect kernel of its own"));
      }
    }
    const JobFormula& kept = job_formulas_.emplace_back(std::move(formula));
    for (const c10::OperatorHandle& op : overloads) other(op).formula.store(&kept, std::memory_order_release);
    if (listener_) std::ranges::for_each(overloads, [&](const auto& op) { update(op); });
  }

 private:
  struct Tapped {
    Registrations registrations;
    bool is_composite = false;
  };

  static std::vector<c10::OperatorHandle> overloads_of(const std::string& wanted) {
    auto& dispatcher = c10::Dispatcher::singleton();
    std::vector<c10::OperatorHandle> overloads;
    std::set<std::string> known;
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const auto op = dispatcher.findSchema(name);
      if (op && (name.name == wanted || c10::toString(name) == wanted)) overloads.push_back(*op);
      if (op) known.insert(name.name);
    }
    if (!overloads.empty()) return overloads;
    throw std::invalid_argument(c10::str("register_formula: no operator \"", wanted,
                                         "\" is defined; load its library first. The nearest names are ",
                                         c10::Join(", ", nearest_names(wanted, {known.begin(), known.end()}))));
  }

  OtherOperator& other(const c10::OperatorHandle& op) {
    const c10::OperatorName& name = op.operator_name();
    const auto [found, is_new] = others_.try_emplace(name, name.name);
    if (is_new) found->second.is_heavy = heavy_.contains(name.name);
    return found->second;
  }

  void update(const c10::OperatorHandle& op) {
    const c10::OperatorName& name = op.operator_name();
    const bool is_composite = op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
    if (const auto tapped = tapped_.find(name); tapped != tapped_.end()) {
      // A job's operator may have been defined anew, or been given its kernels since.
      if (!others_.contains(name) || tapped->second.is_composite == is_composite) return;
      tapped_.erase(tapped);
    }
    if (const auto formula = table_.find(name.name); formula != table_.end()) {
      const Operator& counted = operators_.emplace_back(locate_arguments(*formula->second, op.schema()));
      const auto unboxed = unboxed_kernel(name, counted);
      // A composite overload, such as matmul.out, only leads to other counted operators.
      const bool only_leads_on = is_composite && !unboxed && !formula->second->is_backward;
      Tapped& tapped = tapped_[name];
      if (!only_leads_on) tapped.registrations = tap(op, unboxed ? *unboxed : boxed_kernel(counted), keys_for(op));
    } else if (others_.contains(name) || heavy_.contains(name.name) || may_be_heavy(op.schema())) {
      tapped_[name] = {tap(op, boxed_kernel(other(op)), keys_for(op)), is_composite};
    }
  }

  std::unordered_map<std::string, const Formula*> table_;
  std::set<std::string> heavy_;
  std::optional<c10::RegistrationHandleRAII> listener_;
  std::unordered_map<c10::OperatorName, Tapped> tapped_;

  // Kernels point into these, so they only grow.
  std::deque<Operator> operators_;
  std::unordered_map<c10::OperatorName, OtherOperator> others_;
  std::deque<JobFormula> job_formulas_;
};

}  // namespace

[[gnu::hot]] void install() {
  const auto is_current = [] { return !operators_changed && !is_updating; };
  if (is_current()) [[likely]] {
    return;
  }
  auto& installer = immortal<Installer>();
  const auto lock = lock_shared_state();
  if (!is_current()) installer.update();
}

void watch_conversions() {
  const auto lock = lock_shared_state();
  immortal<Installer>().post(conversion_lookout());
}

void set_formula(const std::string& op, JobFormula formula) {
  if (!formula) throw std::invalid_argument("register_formula: the formula for " + op + " is empty");
  auto& installer = immortal<Installer>();
  const auto lock = lock_shared_state();
  installer.set_formula(op, std::move(formula));
}

}  // namespace apex_hooks::tap
