#include "runtime/runtimes.h"

#include <caffe2/serialize/file_adapter.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/mobile/flatbuffer_loader.h>
#include <torch/csrc/jit/mobile/import.h>
#include <torch/csrc/jit/serialization/import.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace torchbench {
namespace {

using AotiPackage = torch::inductor::AOTIModelPackageLoader;

std::unique_ptr<AotiPackage> open_package(const ModelFile& file) {
  const c10::DeviceIndex index = file.device ? file.device->index() : -1;
  return std::make_unique<AotiPackage>(file.path, "model", /*run_single_threaded=*/false,
                                       /*num_runners=*/1, index);
}

template <class Loader>
class Load final : public Work {
 public:
  explicit Load(Loader loader) : loader_(std::move(loader)) {}

  void run(std::int64_t calls) override {
    if (calls != 1) {
      throw std::invalid_argument("loads are timed one at a time");
    }
    model_.emplace(loader_());
  }
  void release() override { model_.reset(); }

 private:
  Loader loader_;
  std::optional<decltype(std::declval<Loader>()())> model_;
};

template <class Loader>
std::unique_ptr<Work> load_with(Loader loader) {
  return std::make_unique<Load<Loader>>(std::move(loader));
}

class TimedReader final : public caffe2::serialize::ReadAdapterInterface {
 public:
  TimedReader(const std::string& path, Nanoseconds& total) : file_(path), total_(total) {}

  size_t size() const override { return file_.size(); }
  size_t read(uint64_t position, void* buffer, size_t count, const char* what) const override {
    const Nanoseconds start = clock_.now();
    const size_t done = file_.read(position, buffer, count, what);
    total_ += clock_.now() - start;
    return done;
  }

 private:
  caffe2::serialize::FileAdapter file_;
  MonotonicClock clock_;
  Nanoseconds& total_;
};

struct Mapping {
  std::shared_ptr<char> bytes;
  size_t size;
};

// torch maps a flatbuffer read-only, so a model that writes to a buffer would segfault.
Mapping map_copy_on_write(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot open the model");
  }
  const auto size = static_cast<size_t>(lseek(descriptor, 0, SEEK_END));
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0);
  const int failure = errno;
  close(descriptor);
  if (address == MAP_FAILED) {
    throw std::system_error(failure, std::generic_category(), "cannot map the model");
  }
  return {{static_cast<char*>(address), [size](char* bytes) { munmap(bytes, size); }}, size};
}

// Null where the model lacks it: one that only has other methods must still open.
template <class Module>
auto function_of(const Module& module, const std::string& name) {
  const auto method = module.find_method(name);
  return method ? &method->function() : nullptr;
}

template <class Module>
std::vector<std::string> method_names(const Module& module) {
  std::vector<std::string> names;
  for (const auto& method : module.get_methods()) {
    names.push_back(method.name());
  }
  return names;
}

template <class Function>
Function& required(Function* function) {
  if (!function) {
    throw std::runtime_error("this model has no forward method");
  }
  return *function;
}

class ScriptRunner final : public Runner {
 public:
  explicit ScriptRunner(torch::jit::Module module, const std::string& method = "forward",
                        std::shared_ptr<torch::jit::Function> body = nullptr)
      : module_(std::move(module)), method_(function_of(module_, method)), body_(std::move(body)) {}

  c10::IValue forward(std::vector<c10::IValue>& stack) override {
    (body_ ? *body_ : required(method_)).run(stack);
    return std::move(stack.front());
  }
  std::shared_ptr<Runner> calling(const std::string& name) const override {
    return module_.find_method(name) ? std::make_shared<ScriptRunner>(module_, name) : nullptr;
  }
  std::vector<std::string> methods() const override { return method_names(module_); }
  const c10::FunctionSchema* schema() const override { return &required(method_).getSchema(); }
  c10::IValue object() const override { return module_._ivalue(); }
  c10::IValue call_if_present(const std::string& name) override {
    const auto method = module_.find_method(name);
    return method ? (*method)({}) : c10::IValue();
  }

 private:
  torch::jit::Module module_;
  torch::jit::Function* method_;
  std::shared_ptr<torch::jit::Function> body_;
};

class LiteRunner final : public Runner {
 public:
  explicit LiteRunner(torch::jit::mobile::Module module, const std::string& method = "forward")
      : module_(std::move(module)), method_(function_of(module_, method)) {
    module_.eval();
  }

  c10::IValue forward(std::vector<c10::IValue>& stack) override {
    required(method_).run(stack);
    return std::move(stack.front());
  }
  std::shared_ptr<Runner> calling(const std::string& name) const override {
    return module_.find_method(name) ? std::make_shared<LiteRunner>(module_, name) : nullptr;
  }
  std::vector<std::string> methods() const override { return method_names(module_); }
  const c10::FunctionSchema* schema() const override {
    return required(method_).hasSchema() ? &method_->getSchema() : nullptr;
  }
  c10::IValue object() const override { return module_._ivalue(); }
  c10::IValue call_if_present(const std::string& name) override {
    const auto method = module_.find_method(name);
    return method ? (*method)({}) : c10::IValue();
  }

 private:
  torch::jit::mobile::Module module_;
  torch::jit::mobile::Function* method_;
};

class AotiRunner final : public Runner {
 public:
  explicit AotiRunner(const ModelFile& file) : package_(open_package(file)) {}

  c10::IValue forward(std::vector<c10::IValue>& stack) override {
    std::vector<at::Tensor> inputs;
    inputs.reserve(stack.size());
    for (auto& value : stack) {
      inputs.push_back(std::move(value).toTensor());
    }
    return package_->boxed_run(std::move(inputs));
  }
  std::vector<std::string> call_spec() override { return package_->get_call_spec(); }

 private:
  std::unique_ptr<AotiPackage> package_;
};

}  // namespace

std::unique_ptr<Work> make_load(const ModelFile& file) {
  if (file.runtime == "jit") {
    return load_with([file] { return torch::jit::load(file.path, file.device); });
  }
  if (file.runtime == "lite") {
    return load_with([file] { return torch::jit::_load_for_mobile(file.path, file.device); });
  }
  if (file.runtime == "aoti") {
    return load_with([file] { return open_package(file); });
  }
  throw std::invalid_argument("unknown runtime " + file.runtime);
}

LoadSplit split_load(const ModelFile& file) {
  LoadSplit split;
  const MonotonicClock clock;
  const Nanoseconds start = clock.now();
  auto reader = std::make_unique<TimedReader>(file.path, split.reading);
  if (file.runtime == "lite") {
    const auto model = torch::jit::_load_for_mobile(std::move(reader), file.device);
    split.total = clock.now() - start;
  } else {
    const auto model =
        torch::jit::load(std::shared_ptr<TimedReader>(std::move(reader)), file.device);
    split.total = clock.now() - start;
  }
  return split;
}

std::shared_ptr<Runner> open_runner(const ModelFile& file, bool flatbuffer) {
  if (file.runtime == "aoti") {
    return std::make_shared<AotiRunner>(file);
  }
  const bool lite = file.runtime == "lite";
  if (!flatbuffer) {
    if (lite) {
      return std::make_shared<LiteRunner>(torch::jit::_load_for_mobile(file.path, file.device));
    }
    return std::make_shared<ScriptRunner>(torch::jit::load(file.path, file.device));
  }
  const Mapping mapping = map_copy_on_write(file.path);
  if (lite) {
    return std::make_shared<LiteRunner>(
        torch::jit::parse_and_initialize_mobile_module(mapping.bytes, mapping.size, file.device));
  }
  torch::jit::ExtraFilesMap no_extra_files;
  return std::make_shared<ScriptRunner>(torch::jit::parse_and_initialize_jit_module(
      mapping.bytes, mapping.size, no_extra_files, file.device));
}

std::shared_ptr<Runner> script_runner(const c10::IValue& module, const std::string& method,
                                      std::shared_ptr<torch::jit::Function> body) {
  return std::make_shared<ScriptRunner>(torch::jit::Module(module.toObject()), method,
                                        std::move(body));
}

}  // namespace torchbench
