#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cmath>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/ledger.h"
#include "core/work.h"

namespace torchbench {

// In torch 2.11, destroying an event on a device that has failed can abort the process, and
// the error that explains the failure is then never shown. So such an event is left behind.
struct DestroyUnlessFailed {
  void operator()(c10::Event* event) const noexcept {
    try {
      event->query();
    } catch (...) {
      return;
    }
    delete event;
  }
};
using TimingEvent = std::unique_ptr<c10::Event, DestroyUnlessFailed>;

inline TimingEvent timing_event(c10::DeviceType type) {
  // PYTORCH_DEFAULT events are made with timing switched off.
  return TimingEvent(new c10::Event(type, c10::EventFlag::BACKEND_DEFAULT));
}

// Times by events through torch's generic device interface, so no device SDK is needed to build.
class EventTimer final : public DeviceTimer {
 public:
  explicit EventTimer(c10::Device device, std::vector<int> others = {})
      : backend_(device.type()),
        device_(device.has_index() ? device : backend_.getDevice()),
        others_(std::move(others)),
        start_(timing_event(device.type())),
        stop_(timing_event(device.type())) {}

  // Whole devices: a model may leave work on streams of its own, or be split over several.
  void drain() override {
    for (const int other : others_) {
      backend_.synchronizeDevice(static_cast<c10::DeviceIndex>(other));
    }
    backend_.synchronizeDevice(device_.index());
  }
  void mark_start() override { start_->record(backend_.getStream(device_)); }
  void mark_stop() override { stop_->record(backend_.getStream(device_)); }
  Nanoseconds elapsed() override { return std::llround(start_->elapsedTime(*stop_) * 1e6); }

 private:
  c10::impl::VirtualGuardImpl backend_;
  c10::Device device_;
  std::vector<int> others_;
  TimingEvent start_;
  TimingEvent stop_;
};

class EventStamps final : public DeviceStamps {
 public:
  explicit EventStamps(c10::Device device)
      : backend_(device.type()), device_(device.has_index() ? device : backend_.getDevice()) {}

  void reset() override {
    backend_.synchronizeDevice(device_.index());
    used_ = 0;
  }
  void stamp() override {
    if (used_ == events_.size()) {
      events_.push_back(timing_event(device_.type()));
    }
    if (used_ == 0) {
      stream_ = backend_.getStream(device_);  // stamps on several streams would have no order
    }
    events_[used_++]->record(*stream_);
  }
  std::vector<Nanoseconds> gaps() override {
    backend_.synchronizeDevice(device_.index());
    std::vector<Nanoseconds> found;
    for (size_t index = 1; index < used_; ++index) {
      found.push_back(std::llround(events_[index - 1]->elapsedTime(*events_[index]) * 1e6));
    }
    return found;
  }

 private:
  c10::impl::VirtualGuardImpl backend_;
  c10::Device device_;
  std::optional<c10::Stream> stream_;
  std::vector<TimingEvent> events_;
  size_t used_ = 0;
};

}  // namespace torchbench
