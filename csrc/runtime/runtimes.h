#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/work.h"

namespace torch::jit {
struct Function;
}

namespace torchbench {

struct ModelFile {
  std::string path;
  std::string runtime;  // "jit", "lite" or "aoti"
  std::optional<c10::Device> device;
};

// Times the runtime's own loader: run() loads the file, release() destroys the model.
std::unique_ptr<Work> make_load(const ModelFile& file);

struct LoadSplit {
  Nanoseconds total = 0;
  Nanoseconds reading = 0;
};

// Loads a "jit" or "lite" zip archive once, through a reader that times its own reads.
LoadSplit split_load(const ModelFile& file);

// A model that is open in one of the C++ runtimes.
class Runner {
 public:
  virtual ~Runner() = default;

  // `stack` starts with object(), where there is one. It is used up, but keeps its capacity.
  virtual c10::IValue forward(std::vector<c10::IValue>& stack) = 0;

  // The same model, with another of its methods in place of forward. Null if it has no such one.
  virtual std::shared_ptr<Runner> calling(const std::string& /*method*/) const { return nullptr; }

  virtual std::vector<std::string> methods() const { return {"forward"}; }

  // Null where the file does not record it.
  virtual const c10::FunctionSchema* schema() const { return nullptr; }

  // The module's attributes; None for compiled code.
  virtual c10::IValue object() const { return {}; }

  // Calls a method without arguments; None if the model has no such method.
  virtual c10::IValue call_if_present(const std::string& /*method*/) { return {}; }

  // The serialised pytree structures of a compiled package's inputs and outputs.
  virtual std::vector<std::string> call_spec() { return {}; }
};

std::shared_ptr<Runner> open_runner(const ModelFile& file, bool flatbuffer);

// Runs a TorchScript module that is already in memory; with `body`, that in place of its method.
std::shared_ptr<Runner> script_runner(const c10::IValue& module,
                                      const std::string& method = "forward",
                                      std::shared_ptr<torch::jit::Function> body = nullptr);

}  // namespace torchbench
