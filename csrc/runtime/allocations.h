#pragma once

#include <cstdint>

namespace torchbench {

// Bytes of torch's CPU allocator, as requested, since tracking began.
struct Allocations {
  std::int64_t total = 0;
  std::int64_t held = 0;
  std::int64_t peak = 0;  // the most held since the last reading
};

// Wraps torch's CPU allocator, or puts the original back. False if it cannot be wrapped.
bool track_allocations(bool enabled);
Allocations read_allocations();

}  // namespace torchbench
