#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/timing_loop.h"

// Time passes only when a test says so, plus `read_cost` for each reading.
struct FakeClock {
  torchbench::Nanoseconds time = 1'000'000;
  torchbench::Nanoseconds read_cost = 0;

  torchbench::Nanoseconds now() { return time += read_cost; }
};

struct FakeWork final : torchbench::Work {
  std::function<void()> on_call = [] {};
  std::function<void()> on_release = [] {};

  void run(std::int64_t calls) override {
    for (std::int64_t call = 0; call < calls; ++call) {
      on_call();
    }
  }
  void release() override { on_release(); }
};

struct SampleBuffer {
  std::vector<torchbench::Sample> samples = std::vector<torchbench::Sample>(16);
  std::int64_t finished = -1;

  torchbench::Recording recording() { return {samples.data(), &finished}; }
};
