// Hooks as Python holds them. Every call is made with the GIL, and those that may wait release it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include <pybind11/pybind11.h>

#include <apex_hooks/apex_hooks.h>

#include "python/binding/mirror.h"

namespace apex_hooks::python {

class Attachment {
 public:
  Attachment(const Contents& contents, const Options& options, const Layout& layout) {
    collectively(contents, [&](Hooks& hooks, const Model& model) { hooks = attach(model, options, layout); });
  }

  /// For the calls that never wait.
  Hooks& hooks() { return held_->hooks; }

  void forget(const std::string& module) { held_->mirror.forget(module); }

  void collectively(const Contents& contents, const std::function<void(Hooks&, const Model&)>& call) {
    std::shared_ptr<Held> held = held_;
    const pybind11::gil_scoped_release released;
    const std::shared_ptr<Held> ends_without_the_gil = std::move(held);
    Hooks& hooks = ends_without_the_gil->hooks;
    ends_without_the_gil->mirror.show(contents, [&](const Model& model) { call(hooks, model); });
  }

  /// Other threads find the hooks inert from its start, so none waits for it while holding the GIL.
  void finish(std::optional<double> patience) {
    std::shared_ptr<Held> held = std::exchange(held_, std::make_shared<Held>());
    const pybind11::gil_scoped_release released;
    patience ? held->hooks.finish_within(*patience) : held->hooks.finish();
    held.reset();
  }

 private:
  struct Held {
    Mirror mirror;
    Hooks hooks;
  };
  std::shared_ptr<Held> held_ = std::make_shared<Held>();
};

}  // namespace apex_hooks::python
