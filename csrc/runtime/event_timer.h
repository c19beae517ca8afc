#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cmath>

#include "core/work.h"

namespace torchbench {

// Times by events through torch's generic device interface, so no device SDK is needed to build.
class EventTimer final : public DeviceTimer {
 public:
  explicit EventTimer(c10::Device device)
      : backend_(device.type()),
        device_(device.has_index() ? device : backend_.getDevice()),
        // PYTORCH_DEFAULT events are made with timing switched off.
        start_(device.type(), c10::EventFlag::BACKEND_DEFAULT),
        stop_(device.type(), c10::EventFlag::BACKEND_DEFAULT) {}

  // The whole device: a model may leave work on streams of its own.
  void drain() override { backend_.synchronizeDevice(device_.index()); }
  void mark_start() override { start_.record(backend_.getStream(device_)); }
  void mark_stop() override { stop_.record(backend_.getStream(device_)); }
  Nanoseconds elapsed() override { return std::llround(start_.elapsedTime(stop_) * 1e6); }

 private:
  c10::impl::VirtualGuardImpl backend_;
  c10::Device device_;
  c10::Event start_;
  c10::Event stop_;
};

}  // namespace torchbench
