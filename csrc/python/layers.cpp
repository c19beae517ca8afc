// The layer recorder and the allocation tracker, and the marks by which Python code reports in.

#include <pybind11/stl.h>
#include <structmember.h>

#include <cstddef>
#include <cstring>
#include <tuple>

#include "python/bindings.h"
#include "runtime/allocations.h"
#include "runtime/layer_recorder.h"

namespace torchbench {
namespace {

class PythonListener final : public Listener {
 public:
  explicit PythonListener(py::object target) : target_(std::move(target)) {}
  ~PythonListener() override {
    const py::gil_scoped_acquire gil;
    target_ = py::object();
  }

  void entered(size_t row, bool counted) override {
    const py::gil_scoped_acquire gil;
    target_.attr("entered")(row, counted);
  }
  void returned(const c10::IValue& output) override {
    const py::gil_scoped_acquire gil;
    returned_object(converted(output));
  }
  void returned_object(py::handle output) { target_.attr("returned")(output); }
  void left() override {
    const py::gil_scoped_acquire gil;
    const py::error_scope pending;
    target_.attr("left")();
  }
  bool began(const char* name, const char* overload, const Values& inputs) override {
    const py::gil_scoped_acquire gil;
    const bool descends = target_.attr("began")(name, overload, converted(inputs)).cast<bool>();
    const std::string_view own(name);
    makes_alias_.push_back(own == "aten::detach" || own == "aten::alias");
    return descends;
  }
  void ended(const Values& outputs) override {
    const py::gil_scoped_acquire gil;
    const py::error_scope pending;  // the operator may be ending because Python code raised
    // torch makes a Parameter or another subclass of an alias, and refuses one that Python has
    // seen.
    const bool hidden = !makes_alias_.empty() && makes_alias_.back();
    makes_alias_.resize(makes_alias_.empty() ? 0 : makes_alias_.size() - 1);
    target_.attr("ended")(hidden ? py::tuple() : converted(outputs));
  }

 private:
  std::vector<bool> makes_alias_;  // for each operator that is running

  static py::object converted(const c10::IValue& value) {
    try {
      return to_python(value);
    } catch (const std::exception&) {
      return py::none();  // a storage or a quantiser, which no formula needs
    }
  }
  static py::tuple converted(const Values& values) {
    py::tuple found(values.size());
    for (size_t index = 0; index < values.size(); ++index) {
      found[index] = converted(*values[index]);
    }
    return found;
  }

  py::object target_;
};

void leave_with(LayerRecorder& recorder, py::handle output) {
  recorder.tell([&](Listener& to) { static_cast<PythonListener&>(to).returned_object(output); });
  recorder.leave();
}

// The marks are bare C functions, because pybind11 would cost more than the recording does.
template <class Unobserved, class Observed>
PyObject* reporting(Unobserved&& without_recorder, Observed&& with_recorder) {
  LayerRecorder* recorder = LayerRecorder::here();
  if (recorder == nullptr) {
    return without_recorder();
  }
  const size_t depth = recorder->depth();
  try {
    return with_recorder(*recorder);
  } catch (py::error_already_set& error) {
    recorder->unwind(depth);
    error.restore();
  } catch (const std::exception& error) {
    recorder->unwind(depth);
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// A callable that runs `function` as a call of `row`. One flat object, since every layer of
// indirection is a cache miss after the kernel that ran just before.
struct Observed {
  PyObject base;
  vectorcallfunc vectorcall;
  size_t row;
  PyObject* function;
  PyObject* attributes;

  static Observed& of(PyObject* self) { return *reinterpret_cast<Observed*>(self); }

  static PyObject* call(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
    const auto run = [&] { return PyObject_Vectorcall(of(self).function, args, count, keywords); };
    return reporting(run, [&](LayerRecorder& recorder) {
      recorder.enter(of(self).row, /*counted=*/true);
      auto output = py::reinterpret_steal<py::object>(run());
      if (!output) {
        throw py::error_already_set();
      }
      leave_with(recorder, output);
      return output.release().ptr();
    });
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(of(self).function);
    Py_VISIT(of(self).attributes);
    return 0;
  }

  static void destroy(PyObject* self) {
    PyTypeObject* type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(of(self).function);
    Py_XDECREF(of(self).attributes);
    type->tp_free(self);
    Py_DECREF(type);
  }

  static py::object make(size_t row, py::object function) {
    static PyMemberDef members[] = {
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(Observed, vectorcall), READONLY, nullptr},
        {"__dictoffset__", T_PYSSIZET, offsetof(Observed, attributes), READONLY, nullptr},
        {}};
    static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(&PyVectorcall_Call)},
                                  {Py_tp_traverse, reinterpret_cast<void*>(&traverse)},
                                  {Py_tp_dealloc, reinterpret_cast<void*>(&destroy)},
                                  {Py_tp_members, members},
                                  {}};
    static PyType_Spec spec{"torchbench_native.Observed", sizeof(Observed), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
                            slots};
    static auto* const type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
    auto made = py::reinterpret_steal<py::object>(type ? PyType_GenericAlloc(type, 0) : nullptr);
    if (!made) {
      throw py::error_already_set();
    }
    Observed& self = of(made.ptr());
    self.vectorcall = &call;
    self.row = row;
    self.function = function.release().ptr();
    return made;
  }
};

PyObject* none() {
  return py::none().release().ptr();
}

// enter_layer(row, counted)
PyObject* enter_layer(PyObject*, PyObject* const* args, Py_ssize_t, PyObject*) {
  return reporting(none, [&](LayerRecorder& recorder) {
    recorder.enter(PyLong_AsSize_t(args[0]), args[1] == Py_True);
    return none();
  });
}

// leave_layer(output)
PyObject* leave_layer(PyObject*, PyObject* const* args, Py_ssize_t, PyObject*) {
  return reporting(none, [&](LayerRecorder& recorder) {
    leave_with(recorder, args[0]);
    return none();
  });
}

template <auto function>
void bind_mark(py::module_& module, const char* name) {
  const auto erased = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
  static PyMethodDef definition{name, erased, METH_FASTCALL | METH_KEYWORDS, nullptr};
  // torch.fx would look a function up by its module's name, if that began with "torch".
  const py::str home("marks");
  module.attr(name) =
      py::reinterpret_steal<py::object>(PyCFunction_NewEx(&definition, nullptr, home.ptr()));
}

// A row of `width` int64 for each call.
py::bytearray matrix(const std::vector<Ledger::Times>& calls, size_t width) {
  std::string bytes(calls.size() * width * sizeof(Nanoseconds), '\0');
  for (size_t call = 0; call < calls.size(); ++call) {
    std::memcpy(bytes.data() + call * width * sizeof(Nanoseconds), calls[call].data(),
                std::min(calls[call].size(), width) * sizeof(Nanoseconds));
  }
  return py::bytearray(bytes);
}

}  // namespace

void bind_layers(py::module_& module) {
  py::class_<LayerRecorder>(module, "LayerRecorder", py::module_local())
      .def(py::init<std::vector<size_t>, bool, bool, std::optional<std::string>>(),
           py::arg("parents"), py::arg("operators"), py::arg("follows_script"), py::arg("device"))
      .def("start", &LayerRecorder::start)
      .def("stop", &LayerRecorder::stop)
      .def("clear", &LayerRecorder::clear)
      .def("listen_to_next_call",
           [](LayerRecorder& self, py::object target) {
             self.listener = std::make_unique<PythonListener>(std::move(target));
           })
      .def(
          "times",
          [](const LayerRecorder& self, bool operators, bool device) {
            const Ledger& ledger = operators ? self.operators : self.modules;
            const size_t rows =
                operators ? self.operator_calls.size() : 2 * self.module_calls.size();
            return matrix(device ? ledger.device() : ledger.host(), rows);
          },
          py::arg("operators"), py::arg("device"))
      .def_readwrite("range_names", &LayerRecorder::range_names)
      .def_readwrite("keeps_spans", &LayerRecorder::keeps_spans)
      .def_readonly("spans", &LayerRecorder::spans)
      .def_readonly("module_calls", &LayerRecorder::module_calls)
      .def_readonly("operator_calls", &LayerRecorder::operator_calls)
      .def_readonly("operator_names", &LayerRecorder::operator_names)
      .def_readonly("saw_compiled_code", &LayerRecorder::saw_compiled_code)
      .def_property_readonly(
          "calls_on_other_threads",
          [](const LayerRecorder& self) { return self.calls_on_other_threads.load(); })
      .def_property_readonly("full", [](const LayerRecorder& self) {
        return self.modules.full() || self.operators.full();
      });

  module.def("observed", &Observed::make, py::arg("row"), py::arg("function"));
  bind_mark<&enter_layer>(module, "enter_layer");
  bind_mark<&leave_layer>(module, "leave_layer");
  module.def("listening", [] {
    const auto* recorder = LayerRecorder::here();
    return recorder && recorder->listener;
  });
  module.def("between_calls", [] {
    const auto* recorder = LayerRecorder::here();
    return recorder && recorder->depth() == 0;
  });
  module.def("track_allocations", &track_allocations, py::arg("enabled"));
  module.def("read_allocations", [] {
    const Allocations bytes = read_allocations();
    return std::tuple(bytes.total, bytes.held, bytes.peak);
  });
}

}  // namespace torchbench
