// load_benchmark_torch's flags and output, on our timing loop, for machines that have no Python.

#include <caffe2/serialize/inline_container.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "core/timing_loop.h"
#include "runtime/runtimes.h"
#include "standalone/flags.h"

namespace torchbench {
namespace {

constexpr const char* kUsage =
    "usage: torchbench_load [--model] FILE [--iter 10] [--report_pep true]\n"
    "                       [--runtime jit|lite] [--device cpu]\n"
    "Times loading a TorchScript, lite, flatbuffer or AOTInductor file.\n";

std::string runtime_by_content(const std::string& path) {
  std::string head(8, '\0');
  if (!std::filesystem::is_regular_file(path) ||
      !std::ifstream(path, std::ios::binary).read(head.data(), 8)) {
    throw UsageError(path + " is missing, unreadable or empty. Check the path.");
  }
  if (head.ends_with("PTMF")) {
    return "lite";
  }
  if (head.starts_with("PK")) {
    caffe2::serialize::PyTorchStreamReader archive(path);
    const auto names = archive.getAllRecords();
    const auto compiled = [](const auto& name) { return name.starts_with("data/aotinductor/"); };
    if (std::any_of(names.begin(), names.end(), compiled)) {
      return "aoti";
    }
    if (archive.hasRecord("bytecode.pkl")) {
      return "lite";
    }
    if (archive.hasRecord("constants.pkl")) {
      return "jit";
    }
  }
  throw UsageError(path +
                   " is no TorchScript, lite, flatbuffer or AOTInductor file. "
                   "`torchbench-native load` can say what it is.");
}

void print_samples(const std::vector<Sample>& samples, bool report_pep) {
  double total_us = 0;
  for (const Sample& sample : samples) {
    total_us += static_cast<double>(sample.elapsed) / 1000;
    if (report_pep) {
      std::printf(
          R"(PyTorchObserver {"type": "NET", "unit": "us", "metric": "latency", "value": "%lld"})"
          "\n",
          static_cast<long long>(sample.elapsed / 1000));
    }
  }
  const double mean_us = samples.empty() ? NAN : total_us / static_cast<double>(samples.size());
  std::printf("Main run finished. Microseconds per iter: %g. Iters per second: %g\n", mean_us,
              1e6 / mean_us);
}

void measure(const Flags& flags) {
  const std::string detected = runtime_by_content(flags.model);
  ModelFile file{flags.model, flags.runtime.empty() ? detected : flags.runtime, std::nullopt};
  if (file.runtime != detected && !(file.runtime == "jit" && detected == "lite")) {
    throw UsageError("The runtime '" + file.runtime + "' cannot load " + file.path +
                     ". Leave --runtime out.");
  }
  if (!flags.device.empty()) {
    file.device = c10::Device(flags.device);
  }
  std::vector<Sample> samples(static_cast<size_t>(flags.iterations));
  std::int64_t finished = 0;
  MonotonicClock clock;
  std::puts("Starting benchmark.");
  std::fflush(stdout);
  record(clock, *make_load(file), Plan{flags.iterations}, {samples.data(), &finished}, nullptr,
         [] {});
  print_samples(samples, flags.report_pep);
}

void report_crash(int) {
  constexpr char message[] = "error: The loader crashed. The file may be damaged: copy it again.\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, message, sizeof message - 1);
  _exit(3);
}

}  // namespace
}  // namespace torchbench

int main(int count, char** words) {
  using namespace torchbench;
  for (const int fatal : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE}) {
    std::signal(fatal, report_crash);
  }
  Flags flags;
  try {
    flags = parse_flags({words + 1, words + count});
    if (flags.help) {
      std::fputs(kUsage, stdout);
    } else {
      measure(flags);
    }
    return 0;
  } catch (const UsageError& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  } catch (const std::exception& error) {
    const std::string text = error.what();
    const std::string cause = text.substr(0, text.find("\nException raised from"));
    std::fprintf(stderr, "error: %s cannot be loaded (%s). If it is damaged, copy it again.\n",
                 flags.model.c_str(), cause.c_str());
  }
  return 2;
}
