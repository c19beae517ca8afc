// The least that can time torch::jit::load: bare_load FILE default|trim|keep [threaded]
// For each count read from standard input, it prints that many loads' nanoseconds on one line.

#include <malloc.h>
#include <torch/csrc/jit/serialization/import.h>

#include <chrono>
#include <iostream>
#include <thread>

int main(int count_of_words, char** words) {
  if (count_of_words > 3) {
    // Until a process starts a thread, malloc and shared_ptr skip their atomic instructions.
    std::thread([] {}).join();
  }
  const std::string allocator = words[2];
  if (allocator == "keep") {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
  }
  for (int count = 0; std::cin >> count; std::cout << std::endl) {
    while (count-- > 0) {
      if (allocator == "trim") {
        malloc_trim(0);
      }
      const auto start = std::chrono::steady_clock::now();
      const auto module = torch::jit::load(words[1]);
      const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
      std::cout << took.count() << " ";
    }
  }
}
