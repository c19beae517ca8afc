#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace torchbench {

// Runs a function once for each of torch's intra-op threads, in one parallel region.
void on_torch_threads(const std::function<void()>& function);

// The kernel's ids of those threads, including the caller's.
std::vector<std::int64_t> torch_thread_ids();

}  // namespace torchbench
