#include "runtime/thread_pool.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>

namespace torchbench {

// at::parallel_for is inline, and would be serial in code that is built without OpenMP. A tensor
// iterator reaches the copy that is compiled into torch.
void on_torch_threads(const std::function<void()>& function) {
  const at::TensorBase threads = at::detail::empty_cpu({at::get_num_threads()}, at::kByte);
  auto iterator = at::TensorIteratorConfig()
                      .check_all_same_dtype(false)
                      .resize_outputs(false)
                      .add_output(threads)
                      .build();
  iterator.for_each([&](char**, const std::int64_t*, std::int64_t, std::int64_t) { function(); },
                    /*grain_size=*/1);
}

std::vector<std::int64_t> torch_thread_ids() {
  std::vector<std::int64_t> ids;
  std::mutex lock;
  on_torch_threads([&] {
    const std::lock_guard guard(lock);
    ids.push_back(syscall(SYS_gettid));
  });
  return ids;
}

}  // namespace torchbench
