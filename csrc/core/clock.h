#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

namespace torchbench {

using Nanoseconds = std::int64_t;

struct MonotonicClock {
  Nanoseconds now() const {
    const auto since_boot = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::nanoseconds>(since_boot).count();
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
