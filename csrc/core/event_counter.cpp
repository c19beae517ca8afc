#include "core/event_counter.h"

#include <unistd.h>

#ifdef __linux__
#include <dirent.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include <cstdlib>
#endif

namespace torchbench {

#ifdef __linux__
namespace {

int open_counter(CountedEvent event, int thread) {
  perf_event_attr request{};
  request.size = sizeof request;
  if (event == CountedEvent::kPageFaults) {
    request.type = PERF_TYPE_SOFTWARE;
    request.config = PERF_COUNT_SW_PAGE_FAULTS;
  } else {
    request.type = PERF_TYPE_HARDWARE;
    request.config =
        event == CountedEvent::kCycles ? PERF_COUNT_HW_CPU_CYCLES : PERF_COUNT_HW_INSTRUCTIONS;
  }
  request.exclude_kernel = 1;  // all that perf_event_paranoid=2, the usual setting, allows
  request.exclude_hv = 1;
  request.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
  return static_cast<int>(
      syscall(SYS_perf_event_open, &request, thread, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

}  // namespace

// A counter follows one thread, and torch's pool already exists, so each thread gets its own.
EventCounter::EventCounter(CountedEvent event) {
  DIR* threads = opendir("/proc/self/task");
  if (threads == nullptr) {
    return;
  }
  while (const dirent* entry = readdir(threads)) {
    const int thread = std::atoi(entry->d_name);
    if (thread == 0) {
      continue;
    }
    const int descriptor = open_counter(event, thread);
    if (descriptor < 0) {
      close_all();
      break;
    }
    descriptors_.push_back(descriptor);
  }
  closedir(threads);
}
#else
EventCounter::EventCounter(CountedEvent) {}
#endif

EventCounter::~EventCounter() {
  close_all();
}

void EventCounter::close_all() {
  for (const int descriptor : descriptors_) {
    close(descriptor);
  }
  descriptors_.clear();
}

std::optional<std::int64_t> EventCounter::read() const {
  if (descriptors_.empty()) {
    return std::nullopt;
  }
  std::int64_t total = 0;
  for (const int descriptor : descriptors_) {
    struct {
      std::int64_t count, enabled, running;
    } reading{};
    if (::read(descriptor, &reading, sizeof reading) != sizeof reading ||
        reading.running != reading.enabled) {
      return std::nullopt;
    }
    total += reading.count;
  }
  return total;
}

}  // namespace torchbench
