#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/timing_loop.h"

namespace torchbench {

// Times a step of a loop that we do not drive. The loop's hooks say when each part begins.
template <class Clock>
class StepClock {
 public:
  // The parts in the order in which they ran, each with its length. They add up to the step.
  using Spans = std::vector<std::pair<int, Nanoseconds>>;

  void start(int part) {
    spans_.clear();
    part_ = part;
    faults_ = page_faults_so_far();
    since_ = clock.now();
  }

  void begin(int part) {
    const Nanoseconds now = clock.now();
    spans_.emplace_back(std::exchange(part_, part), now - std::exchange(since_, now));
  }

  // Ends the step, and returns its spans and the process's page faults during it.
  std::pair<Spans, std::int64_t> stop() {
    begin(part_);
    return {spans_, page_faults_so_far() - faults_};
  }

  Clock clock;

 private:
  Spans spans_;
  int part_ = 0;
  Nanoseconds since_ = 0;
  std::int64_t faults_ = 0;
};

}  // namespace torchbench
