#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace torchbench {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Flags {
  std::string model;
  std::string runtime;  // empty: by the file's content
  std::string device;   // empty: where it was saved
  std::int64_t iterations = 10;
  bool report_pep = true;
  bool help = false;
};

// Takes every spelling that c10 flags and gflags do. Throws UsageError.
Flags parse_flags(const std::vector<std::string>& words);

}  // namespace torchbench
