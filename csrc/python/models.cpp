// The C++ runtimes as Python sees them. The one file that pays for torch's pybind utilities.

#include <torch/csrc/jit/python/pybind_utils.h>

#include "python/bindings.h"
#include "runtime/event_timer.h"
#include "runtime/runtimes.h"
#include "runtime/script_layers.h"

namespace torchbench {
namespace {

// The lite interpreter keeps types in a compact form that the converters do not know.
c10::FunctionSchema with_full_types(const c10::FunctionSchema& schema) {
  return schema.cloneWithRemappedTypes([](const c10::TypePtr& type) -> c10::TypePtr {
    const auto* compact = type->castRaw<c10::DynamicType>();
    return compact ? compact->fallback() : type;
  });
}

// The check against the schema is what keeps a wrong argument from crashing the lite interpreter.
std::vector<c10::IValue> make_stack(const Runner& runner, const py::tuple& args,
                                    const py::dict& kwargs) {
  const c10::IValue self = runner.object();
  if (const auto* schema = runner.schema()) {
    return torch::jit::createStackForSchema(with_full_types(*schema), torch::jit::tuple_slice(args),
                                            py::reinterpret_borrow<py::kwargs>(kwargs), self);
  }
  if (!self.isNone()) {
    throw std::runtime_error("this file does not record forward's signature; export it again");
  }
  std::vector<c10::IValue> stack;
  for (const auto& argument : args) {
    stack.push_back(torch::jit::toIValue(argument, c10::TensorType::get()));
  }
  return stack;
}

class RunnerCall final : public Call {
 public:
  explicit RunnerCall(std::shared_ptr<Runner> runner) : runner_(std::move(runner)) {}

  void feed(const py::tuple& args, const py::dict& kwargs) override {
    working_.clear();
    stack_ = make_stack(*runner_, args, kwargs);
  }

  void run(std::int64_t calls) override {
    if (!stack_) {
      throw std::logic_error("feed() must come before the first call");
    }
    for (std::int64_t call = 0; call < calls; ++call) {
      working_.assign(stack_->begin(), stack_->end());
      c10::IValue output = runner_->forward(working_);
      if (keep_output_) {
        keep_output_ = false;
        output_ = std::move(output);
      }
    }
  }

  py::object take_output() override { return torch::jit::toPyObject(std::exchange(output_, {})); }

 private:
  std::shared_ptr<Runner> runner_;
  std::optional<std::vector<c10::IValue>> stack_;
  std::vector<c10::IValue> working_;  // kept, so that a call allocates no stack
  c10::IValue output_;
};

void collect_tensors(const c10::IValue& value, std::vector<at::Tensor>& found) {
  if (value.isTensor() && value.toTensor().defined()) {
    found.push_back(value.toTensor());
  } else if (value.isObject()) {
    for (const auto& attribute : value.toObjectRef().slots()) {
      collect_tensors(attribute, found);
    }
  }
}

ModelFile model_file(const py::bytes& path, const std::string& runtime,
                     const std::optional<std::string>& device) {
  return {path, runtime, device ? std::optional(c10::Device(*device)) : std::nullopt};
}

void raise_text(const char* text) {
  // torch's messages may quote raw bytes from a damaged file.
  const auto message = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace"));
  PyErr_SetObject(PyExc_RuntimeError, message.ptr());
}

void translate_error(std::exception_ptr error) {
  try {
    std::rethrow_exception(error);
  } catch (const py::builtin_exception& native) {
    native.set_error();
  } catch (const py::error_already_set&) {
    throw;
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const c10::Error& native) {
    raise_text(native.what_without_backtrace());
  } catch (const std::exception& native) {
    raise_text(native.what());
  }
}

}  // namespace

py::object to_python(const c10::IValue& value) {
  return torch::jit::toPyObject(value);
}

void bind_models(py::module_& module) {
  py::register_local_exception_translator(&translate_error);

  py::class_<Runner, std::shared_ptr<Runner>>(module, "Runner", py::module_local())
      .def("calls",
           [](std::shared_ptr<Runner> runner) -> std::unique_ptr<Call> {
             return std::make_unique<RunnerCall>(std::move(runner));
           })
      .def("__call__",
           [](Runner& runner, const py::args& args, const py::kwargs& kwargs) {
             auto stack = make_stack(runner, args, kwargs);
             c10::IValue output;
             {
               const py::gil_scoped_release released;
               output = runner.forward(stack);
             }
             return to_python(output);
           })
      .def("script_module",
           [](const Runner& runner) { return torch::jit::Module(runner.object().toObject()); })
      .def("tensors",
           [](const Runner& runner) {
             std::vector<at::Tensor> found;
             collect_tensors(runner.object(), found);
             return found;
           })
      .def("schema",
           [](const Runner& runner) -> std::optional<c10::FunctionSchema> {
             const auto* schema = runner.schema();
             return schema ? std::optional(with_full_types(*schema)) : std::nullopt;
           })
      .def(
          "call_if_present",
          [](Runner& runner, const std::string& method) {
            return torch::jit::toPyObject(runner.call_if_present(method));
          },
          py::arg("method"))
      .def("calling", &Runner::calling, py::arg("method"))
      .def("methods", &Runner::methods)
      .def("call_spec", &Runner::call_spec);

  module.def(
      "native_load",
      [](const py::bytes& path, const std::string& runtime, std::optional<std::string> device) {
        return make_load(model_file(path, runtime, device));
      },
      py::arg("path"), py::arg("runtime"), py::arg("device"));
  module.def(
      "split_load",
      [](const py::bytes& path, const std::string& runtime, std::optional<std::string> device) {
        const LoadSplit split = split_load(model_file(path, runtime, device));
        return std::pair(split.total, split.reading);
      },
      py::arg("path"), py::arg("runtime"), py::arg("device"));
  module.def(
      "open_runner",
      [](const py::bytes& path, const std::string& runtime, std::optional<std::string> device,
         bool flatbuffer) { return open_runner(model_file(path, runtime, device), flatbuffer); },
      py::arg("path"), py::arg("runtime"), py::arg("device"), py::arg("flatbuffer"));
  module.def(
      "script_runner",
      [](const torch::jit::Module& script) { return script_runner(script._ivalue()); },
      py::arg("module"));
  module.def(
      "observed_script",
      [](const torch::jit::Module& script, const RowsByPath& rows, bool marks, bool outputs,
         const std::string& method) {
        const c10::IValue object = script._ivalue();
        const auto marking = outputs ? Following::kMarksWithOutputs : Following::kMarks;
        return script_runner(
            object, method,
            observable_method(object, method, rows, marks ? marking : Following::kCallStacks));
      },
      py::arg("module"), py::arg("rows"), py::arg("marks"), py::arg("outputs"),
      py::arg("method") = "forward");
  module.def(
      "event_timer",
      [](const std::string& device, std::vector<int> others) -> std::unique_ptr<DeviceTimer> {
        return std::make_unique<EventTimer>(c10::Device(device), std::move(others));
      },
      py::arg("device"), py::arg("others") = std::vector<int>());
}

}  // namespace torchbench

// The name carries a hash of torch's version and these sources: see _native/recipe.py.
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  torchbench::bind_timing(module);
  torchbench::bind_models(module);
  torchbench::bind_layers(module);
}
