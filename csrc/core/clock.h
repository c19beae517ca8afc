#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <ctime>

namespace torchbench {

using Nanoseconds = std::int64_t;

struct MonotonicClock {
  Nanoseconds now() const {
    timespec since_boot;  // steady_clock reads the same, through one more library
    clock_gettime(CLOCK_MONOTONIC, &since_boot);
    return Nanoseconds{since_boot.tv_sec} * 1'000'000'000 + since_boot.tv_nsec;
  }
};

// The median gap between two distinct readings: the clock's cost or its tick, whichever is larger.
template <class Clock>
Nanoseconds clock_granularity(Clock& clock) {
  std::array<Nanoseconds, 101> gaps{};
  for (auto& gap : gaps) {
    const Nanoseconds start = clock.now();
    do {
      gap = clock.now() - start;
    } while (gap == 0);
  }
  const auto middle = gaps.begin() + gaps.size() / 2;
  std::nth_element(gaps.begin(), middle, gaps.end());
  return *middle;
}

}  // namespace torchbench
