// A wrapper, because a MemoryReportingInfoBase crashes or hangs inside torch.profiler.

#include "runtime/allocations.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

namespace torchbench {
namespace {

struct Tracker final : c10::Allocator {
  c10::Allocator* original = nullptr;
  std::mutex lock;
  std::unordered_map<void*, std::int64_t> sizes;
  Allocations bytes;

  // Never destroyed: tensors that it allocated point to it for as long as they live.
  static Tracker& get() {
    static auto* const tracker = new Tracker;
    return *tracker;
  }

  static void release(void* address) {
    Tracker& self = get();
    {
      const std::lock_guard guard(self.lock);
      if (const auto block = self.sizes.extract(address)) {
        self.bytes.held -= block.mapped();
      }
    }
    self.original->raw_deallocate(address);
  }

  // The address is its own context, as oneDNN's use of raw_allocate requires.
  c10::DataPtr allocate(size_t size) override {
    void* address = original->raw_allocate(size);
    if (address != nullptr && c10::GetCPUAllocator() == this) {
      const std::lock_guard guard(lock);
      const std::int64_t count = sizes[address] = static_cast<std::int64_t>(size);
      bytes.total += count;
      bytes.held += count;
      bytes.peak = std::max(bytes.peak, bytes.held);
    }
    return {address, address, &release, c10::Device(c10::DeviceType::CPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }
};

}  // namespace

bool track_allocations(bool enabled) {
  Tracker& tracker = Tracker::get();
  c10::Allocator* const current = c10::GetCPUAllocator();
  const std::lock_guard guard(tracker.lock);
  tracker.sizes.clear();
  tracker.bytes = {};
  if (current != &tracker) {
    // Blocks from an earlier time must still go back to the allocator that they came from.
    if (!enabled || !current->raw_deleter() || (tracker.original && tracker.original != current)) {
      return false;
    }
    tracker.original = current;
  }
  c10::SetCPUAllocator(enabled ? &tracker : tracker.original);
  return c10::GetCPUAllocator() == &tracker;
}

Allocations read_allocations() {
  Tracker& tracker = Tracker::get();
  const std::lock_guard guard(tracker.lock);
  const Allocations reading = tracker.bytes;
  tracker.bytes.peak = tracker.bytes.held;
  return reading;
}

}  // namespace torchbench
