#include "hooks/model/modules.h"

#include <utility>

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/cloneable.h>
#include <torch/optim/optimizer.h>

#include "hooks/census.h"

namespace apex_hooks {
struct Registry;
}

// A module's accessors return copies of its tables, through which nothing can be put back. Every Cloneable is its
// friend.
template <>
class torch::nn::Cloneable<apex_hooks::Registry> {
 public:
  static auto& parameters(Module& module) { return module.parameters_; }
  static auto& buffers(Module& module) { return module.buffers_; }
  static auto& children(Module& module) { return module.children_; }
};

namespace apex_hooks {
namespace {

using Tables = torch::nn::Cloneable<Registry>;
using ScriptObject = c10::intrusive_ptr<c10::ivalue::Object>;

std::string joined(const std::string& prefix, const std::string& name) {
  return prefix.empty() ? name : prefix + '.' + name;
}

// Both walks visit a parent before its children.
template <class Visitor>
void walk(const std::string& path, torch::nn::Module& module, Visitor& visit) {
  visit(path, module);
  for (const auto& child : Tables::children(module)) {
    if (child.value()) walk(joined(path, child.key()), *child.value(), visit);
  }
}

template <class Visitor>
void walk(const std::string& path, const ScriptObject& module, Visitor& visit) {
  visit(path, module);
  for (std::size_t i = 0; i < module->slots().size(); ++i) {
    const c10::IValue& slot = module->getSlot(i);
    if (slot.isModule()) walk(joined(path, module->type()->getAttributeName(i)), slot.toObject(), visit);
  }
}

template <class Visitor>
void walk(const Model::Part& part, Visitor& visit) {
  if (const auto* module = std::get_if<const torch::nn::Module*>(&part.target())) {
    walk(part.name(), const_cast<torch::nn::Module&>(**module), visit);
  } else if (const auto* script = std::get_if<std::shared_ptr<const torch::jit::Module>>(&part.target())) {
    walk(part.name(), (*script)->_ivalue(), visit);
  }
}

struct TensorFinder {
  const TensorVisitor& visit;

  void found(std::string name, const at::Tensor& tensor, Role role) const {
    if (tensor.defined()) visit(std::move(name), tensor, role);
  }

  void operator()(const std::string& path, torch::nn::Module& module) const {
    for (const auto& item : Tables::parameters(module)) found(joined(path, item.key()), *item, Role::parameter);
    for (const auto& item : Tables::buffers(module)) found(joined(path, item.key()), *item, Role::buffer);
  }

  void operator()(const std::string& path, const ScriptObject& module) const {
    const auto type = module->type();
    for (std::size_t i = 0; i < module->slots().size(); ++i) {
      if (!module->getSlot(i).isTensor()) continue;
      found(joined(path, type->getAttributeName(i)), module->getSlot(i).toTensor(),
            type->is_parameter(i) ? Role::parameter : Role::buffer);
    }
  }
};

struct OwnerFinder {
  std::unordered_map<const c10::TensorImpl*, std::shared_ptr<const void>> owners;

  void operator()(const std::string& /*path*/, torch::nn::Module& module) {
    for (const auto& item : Tables::parameters(module)) {
      owners.try_emplace(item->unsafeGetTensorImpl(), module.weak_from_this().lock());
    }
  }
  void operator()(const std::string& /*path*/, const ScriptObject& /*module*/) {}
};

struct ModuleSaver {
  std::vector<std::function<void()>> restorers;

  void operator()(const std::string& /*path*/, torch::nn::Module& module) {
    // The module is kept alive in case the probe replaces it.
    restorers.emplace_back([&module, alive = module.weak_from_this().lock(), training = module.is_training(),
                            parameters = Tables::parameters(module).values(),
                            buffers = Tables::buffers(module).values()] {
      if (module.is_training() != training) module.train(training);
      put_back(parameters, Tables::parameters(module));
      put_back(buffers, Tables::buffers(module));
    });
  }

  // A TorchScript module keeps everything in slots, its mode too.
  void operator()(const std::string& /*path*/, const ScriptObject& module) {
    std::vector<c10::IValue> slots = module->slots();
    for (c10::IValue& slot : slots) {
      if (slot.isList()) slot = slot.toList().copy();
      if (slot.isGenericDict()) slot = slot.toGenericDict().copy();
    }
    restorers.emplace_back([module, slots = std::move(slots)] {
      for (std::size_t i = 0; i < slots.size(); ++i) module->setSlot(i, slots[i]);
    });
  }

  // Entry by entry, as modules may hold references into their tables.
  static void put_back(const std::vector<at::Tensor>& saved, torch::OrderedDict<std::string, at::Tensor>& table) {
    for (std::size_t i = 0; i < std::min(saved.size(), table.size()); ++i) table[i].value() = saved[i];
  }
};

}  // namespace

Model::Part::Part(std::string name, const torch::jit::Module& module)
    : name_(std::move(name)), target_(std::make_shared<const torch::jit::Module>(module)) {}

void for_each_tensor(const Model& model, const TensorVisitor& visit) {
  const TensorFinder finder{visit};
  for (const Model::Part& part : model.parts()) {
    if (const auto* tensor = std::get_if<at::Tensor>(&part.target())) {
      finder.found(part.name(), *tensor, Role::parameter);
    } else if (const auto* buffer = std::get_if<Model::Buffer>(&part.target())) {
      finder.found(part.name(), buffer->tensor, Role::buffer);
    } else {
      walk(part, finder);
    }
  }
}

std::vector<std::shared_ptr<const void>> owners_of(const std::vector<Parameter>& parameters, const Model& model) {
  OwnerFinder finder;
  for (const Model::Part& part : model.parts()) walk(part, finder);
  std::vector<std::shared_ptr<const void>> owners;
  owners.reserve(parameters.size());
  for (const Parameter& parameter : parameters) owners.push_back(finder.owners[parameter.tensor.unsafeGetTensorImpl()]);
  return owners;
}

std::vector<at::Tensor> optimized_tensors(const Model& model) {
  std::vector<at::Tensor> tensors;
  for (const torch::optim::Optimizer* optimizer : model.optimizers()) {
    for (const auto& group : optimizer->param_groups()) {
      std::ranges::copy_if(group.params(), std::back_inserter(tensors), &at::Tensor::defined);
    }
  }
  return tensors;
}

std::function<void()> save_modules(const Model& model) {
  ModuleSaver saver;
  for (const Model::Part& part : model.parts()) walk(part, saver);
  return [restorers = std::move(saver.restorers)] {
    for (const auto& restore : restorers) restore();
  };
}

}  // namespace apex_hooks
