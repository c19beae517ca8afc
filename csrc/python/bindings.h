#pragma once

#include <pybind11/pybind11.h>

#include <utility>

#include "core/work.h"

namespace c10 {
struct IValue;
}

namespace torchbench {

namespace py = pybind11;

// Marks work that runs Python code. All other work is timed with the GIL released.
struct NeedsGil {
  virtual ~NeedsGil() = default;
};

// Calls of one model on the inputs that it was last fed. Freeing the output is part of a call.
class Call : public Work {
 public:
  virtual void feed(const py::tuple& args, const py::dict& kwargs) = 0;

  // Lets the caller inspect an output without making a call that nobody asked for.
  void keep_next_output() { keep_output_ = true; }
  virtual py::object take_output() = 0;

 protected:
  bool keep_output_ = false;
};

py::object to_python(const c10::IValue& value);

void bind_timing(py::module_& module);
void bind_models(py::module_& module);
void bind_layers(py::module_& module);

}  // namespace torchbench
