#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <limits>

#include "core/clock.h"
#include "core/work.h"

namespace torchbench {

// One sample, covering a whole batch of calls. _native/sample_buffer.py reads this layout.
struct Sample {
  Nanoseconds elapsed = 0;  // until the work was complete, on the device too
  Nanoseconds host = 0;     // until the host call returned
  Nanoseconds device = 0;   // between the device's own events; 0 without a device
  Nanoseconds release = 0;
  std::int64_t page_faults = -1;  // of the whole process; -1 if they were not counted
};

// Memory that the caller allocated beforehand. `finished` advances after each sample, so what was
// measured survives an exception and, in shared memory, a crash.
struct Recording {
  Sample* samples;
  volatile std::int64_t* finished;
};

struct Plan {
  std::int64_t samples = 1;
  std::int64_t calls_per_sample = 1;
  // No new sample starts once this much time has passed; the first always runs.
  Nanoseconds budget = std::numeric_limits<Nanoseconds>::max();
};

template <class Clock>
Sample time_on_host(Clock& clock, Work& work, std::int64_t calls) {
  const Nanoseconds start = clock.now();
  work.run(calls);
  const Nanoseconds elapsed = clock.now() - start;
  return {elapsed, elapsed, 0, 0};
}

template <class Clock>
Sample time_on_device(Clock& clock, Work& work, std::int64_t calls, DeviceTimer& device) {
  device.drain();  // work queued earlier must not be billed to this sample
  device.mark_start();
  const Nanoseconds start = clock.now();
  work.run(calls);
  const Nanoseconds returned = clock.now();
  device.mark_stop();
  device.drain();
  const Nanoseconds complete = clock.now();
  return {complete - start, returned - start, device.elapsed(), 0};
}

inline std::int64_t page_faults_so_far() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

// Counting page faults takes two system calls, whose effect on the caches would show in shorter
// samples.
constexpr Nanoseconds kShortestWithFaults = 50'000;

// `before_sample` runs off the clock and stops the loop by throwing. `device` may be null.
template <class Clock, class Hook>
void record(Clock& clock, Work& work, const Plan& plan, Recording recording, DeviceTimer* device,
            Hook&& before_sample) {
  *recording.finished = 0;
  const Nanoseconds began = clock.now();
  for (std::int64_t index = 0; index < plan.samples; ++index) {
    before_sample();
    const bool counts = index == 0 || recording.samples[index - 1].elapsed >= kShortestWithFaults;
    const std::int64_t faults = counts ? page_faults_so_far() : 0;
    Sample sample = device ? time_on_device(clock, work, plan.calls_per_sample, *device)
                           : time_on_host(clock, work, plan.calls_per_sample);
    if (counts) {
      sample.page_faults = page_faults_so_far() - faults;
    }
    const Nanoseconds releasing = clock.now();
    work.release();
    const Nanoseconds released = clock.now();
    sample.release = released - releasing;
    recording.samples[index] = sample;
    *recording.finished = index + 1;
    if (released - began >= plan.budget) {
      return;
    }
  }
}

}  // namespace torchbench
