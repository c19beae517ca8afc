#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "core/clock.h"

namespace torchbench {

// Points in an accelerator's queue, which can be read once the device has passed them.
class DeviceStamps {
 public:
  virtual ~DeviceStamps() = default;

  // Waits for the device, and forgets the earlier stamps.
  virtual void reset() = 0;
  virtual void stamp() = 0;

  // Waits for the device, then gives its time from each stamp to the next.
  virtual std::vector<Nanoseconds> gaps() = 0;
};

// Bills every moment of a call to exactly one row, so the rows add up to the call.
class Ledger {
 public:
  using Row = std::size_t;
  using Times = std::vector<Nanoseconds>;  // by row; shorter than the last if rows came later

  // `device` may be null. Once `capacity` times are held, later calls are not kept.
  Ledger(std::unique_ptr<DeviceStamps> device, std::size_t capacity)
      : device_(std::move(device)), capacity_(capacity) {}

  template <class Clock>
  void open(Clock& clock, std::size_t rows) {
    current_.assign(rows, 0);
    stamped_.clear();
    if (device_) {
      device_->reset();
      device_->stamp();
    }
    since_ = clock.now();
  }

  // All the time since the last entry goes to `row`.
  void bill(Row row, Nanoseconds now) {
    if (row >= current_.size()) {
      current_.resize(row + 1);
    }
    const Nanoseconds taken = now - std::exchange(since_, now);
    current_[row] += taken;
    billed_ += taken;
    if (device_) {
      device_->stamp();
      stamped_.push_back(row);
    }
  }

  // Leaves out time that the observer itself took.
  void excuse(Nanoseconds duration) { since_ += duration; }

  // Keeps the call. One that is opened and never closed leaves no trace.
  void close() {
    if (full()) {
      return;
    }
    held_ += current_.size();
    host_.push_back(current_);
    if (device_) {
      const Times gaps = device_->gaps();
      Times& billed = on_device_.emplace_back(current_.size());
      for (std::size_t index = 0; index < stamped_.size(); ++index) {
        billed[stamped_[index]] += gaps[index];
      }
    }
  }

  void clear() {
    host_.clear();
    on_device_.clear();
    held_ = 0;
  }

  Nanoseconds billed() const { return billed_; }
  bool full() const { return held_ >= capacity_; }
  const std::vector<Times>& host() const { return host_; }
  const std::vector<Times>& device() const { return on_device_; }

 private:
  std::unique_ptr<DeviceStamps> device_;
  std::size_t capacity_;
  std::size_t held_ = 0;
  Nanoseconds since_ = 0;
  Nanoseconds billed_ = 0;
  Times current_;
  std::vector<Row> stamped_;
  std::vector<Times> host_;
  std::vector<Times> on_device_;
};

}  // namespace torchbench
