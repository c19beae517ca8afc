#pragma once

#include <cstdint>

#include "core/clock.h"

namespace torchbench {

// Something to time: a load, a forward pass, a Python callable.
class Work {
 public:
  virtual ~Work() = default;

  // The only code between the two clock reads.
  virtual void run(std::int64_t calls) = 0;

  // Destroys what run() built. Timed apart.
  virtual void release() {}
};

// An accelerator's queue, on which work goes on after the host call has returned.
class DeviceTimer {
 public:
  virtual ~DeviceTimer() = default;

  // Returns once the whole device is idle.
  virtual void drain() = 0;
  virtual void mark_start() = 0;
  virtual void mark_stop() = 0;

  // The device's own time between the marks. Valid after a drain() that follows mark_stop().
  virtual Nanoseconds elapsed() = 0;
};

}  // namespace torchbench
