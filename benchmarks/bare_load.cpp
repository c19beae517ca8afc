// The least that can time torch::jit::load. Prints each load's nanoseconds.
// usage: bare_load FILE COUNT default|trim|keep

#include <malloc.h>
#include <torch/csrc/jit/serialization/import.h>

#include <chrono>
#include <iostream>

int main(int, char** words) {
  const std::string allocator = words[3];
  if (allocator == "keep") {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
  }
  std::vector<long> samples(std::stoul(words[2]));
  for (long& sample : samples) {
    if (allocator == "trim") {
      malloc_trim(0);
    }
    const auto start = std::chrono::steady_clock::now();
    const auto module = torch::jit::load(words[1]);
    sample = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  }
  for (const long sample : samples) {
    std::cout << sample << "\n";
  }
}
