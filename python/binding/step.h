// Hooks.step() as a bare CPython method. It runs once a step, on cold caches, where a Python frame or pybind11's
// dispatch would cost half as much as the call itself.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include <torch/csrc/autograd/python_variable.h>

#include "python/binding/attachment.h"

namespace apex_hooks::python {

/// Tokens, samples and loss.
inline std::array<PyObject*, 3> step_arguments(PyObject* const* values, Py_ssize_t positional, PyObject* names) {
  static const std::array known = {PyUnicode_InternFromString("tokens"), PyUnicode_InternFromString("samples"),
                                   PyUnicode_InternFromString("loss")};
  if (positional != 0) throw pybind11::type_error("step() takes only the keywords tokens, samples and loss");
  std::array arguments = {Py_None, Py_None, Py_None};
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    const pybind11::handle name = PyTuple_GET_ITEM(names, i);
    auto place = std::ranges::find(known, name.ptr());
    if (place == known.end())
      place = std::ranges::find_if(known, [&](PyObject* it) { return name.equal(pybind11::handle(it)); });
    if (place == known.end())
      throw pybind11::type_error("step() got an unexpected keyword argument " + std::string(pybind11::repr(name)));
    arguments[place - known.begin()] = values[i];
  }
  return arguments;
}

inline std::optional<std::int64_t> amount_in(PyObject* given) {
  if (given == Py_None) return std::nullopt;
  const std::int64_t amount =
      PyLong_AsLongLong(pybind11::int_(pybind11::reinterpret_borrow<pybind11::object>(given)).ptr());
  if (amount == -1 && PyErr_Occurred() != nullptr) throw pybind11::error_already_set();
  return amount;
}

inline void take_step(pybind11::handle hooks, std::array<PyObject*, 3> arguments) {
  static const pybind11::handle address_name = PyUnicode_InternFromString("_address");
  auto [tokens, samples, loss] = arguments;
  Step step{amount_in(tokens), amount_in(samples)};
  pybind11::object plain_loss;
  if (loss != Py_None && !PyFloat_CheckExact(loss) && !THPVariable_CheckExact(loss)) {
    plain_loss = hooks.attr("_own_loss")(pybind11::handle(loss));
    loss = plain_loss.ptr();
  }
  const pybind11::object address = hooks.attr(address_name);

  // A second owner would make LibTorch take the GIL anew, to count it in Python too.
  using Borrowing = c10::MaybeOwnedTraits<at::Tensor>;
  if (PyFloat_CheckExact(loss)) {
    step.loss.number = PyFloat_AS_DOUBLE(loss);
  } else if (loss != Py_None) {
    step.loss.tensor = Borrowing::createBorrow(THPVariable_Unpack(loss));
  }
  static_cast<Attachment*>(PyCapsule_GetPointer(address.ptr(), nullptr))->hooks().step(step);
  Borrowing::destroyBorrow(step.loss.tensor);
}

inline PyObject* call_step(PyObject* hooks, PyObject* const* values, Py_ssize_t positional, PyObject* names) {
  try {
    take_step(hooks, step_arguments(values, positional, names));
    Py_RETURN_NONE;
  } catch (pybind11::error_already_set& error) {
    error.restore();
  } catch (const pybind11::type_error& error) {
    error.set_error();
  }
  return nullptr;
}

/// Objects of `owner` have their Attachment's `_address`, and `_own_loss` to turn any loss into a plain one.
inline pybind11::object step_method(const pybind11::type& owner) {
  static PyMethodDef definition = {"step", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_step)),
                                   METH_FASTCALL | METH_KEYWORDS,
                                   "step($self, /, *, tokens=None, samples=None, loss=None)\n--\n\n"
                                   "Closes a step. `tokens` and `samples` are what this rank processed."};
  return pybind11::reinterpret_steal<pybind11::object>(
      PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(owner.ptr()), &definition));
}

}  // namespace apex_hooks::python
