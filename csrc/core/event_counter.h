#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace torchbench {

enum class CountedEvent { kInstructions, kCycles, kPageFaults };

// Counts one kind of event, in user space, from now on, on every thread that this process has now.
class EventCounter {
 public:
  explicit EventCounter(CountedEvent event);
  ~EventCounter();
  EventCounter(const EventCounter&) = delete;
  EventCounter& operator=(const EventCounter&) = delete;

  // Empty where the kernel refuses, or counted only part of the time.
  std::optional<std::int64_t> read() const;

 private:
  void close_all();

  std::vector<int> descriptors_;
};

}  // namespace torchbench
