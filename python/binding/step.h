// step() as a bare CPython function. It runs once a step, on cold caches, where pybind11's dispatch would cost as much
// as the call itself.
#pragma once

#include <optional>

#include <torch/csrc/autograd/python_variable.h>

#include "python/binding/attachment.h"

namespace apex_hooks::python {

/// Takes tokens and samples, each an int or None, and a loss that is a tensor, a float or None.
inline PyObject* call_step(PyObject* capsule, PyObject* const* arguments, Py_ssize_t /*count*/) {
  const auto amount = [](PyObject* it) {
    return it == Py_None ? std::nullopt : std::optional<std::int64_t>(PyLong_AsLongLong(it));
  };
  Step step{amount(arguments[0]), amount(arguments[1])};
  if (PyErr_Occurred() != nullptr) return nullptr;

  // A second owner would make LibTorch take the GIL anew, to count it in Python too.
  using Borrowing = c10::MaybeOwnedTraits<at::Tensor>;
  if (PyObject* const loss = arguments[2]; PyFloat_CheckExact(loss)) {
    step.loss.number = PyFloat_AS_DOUBLE(loss);
  } else if (loss != Py_None) {
    step.loss.tensor = Borrowing::createBorrow(THPVariable_Unpack(loss));
  }
  static_cast<Attachment*>(PyCapsule_GetPointer(capsule, nullptr))->hooks().step(step);
  Borrowing::destroyBorrow(step.loss.tensor);
  Py_RETURN_NONE;
}

/// `attachment` must outlive it.
inline pybind11::object step_function(Attachment& attachment) {
  static PyMethodDef definition = {"step", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_step)),
                                   METH_FASTCALL, nullptr};
  const pybind11::capsule capsule(&attachment);
  return pybind11::reinterpret_steal<pybind11::object>(PyCFunction_New(&definition, capsule.ptr()));
}

}  // namespace apex_hooks::python
