#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/clock.h"

namespace torchbench {

// Times count from the start of the trial. _native/request_queue.py reads this layout.
struct Request {
  Nanoseconds arrival = 0;  // as it was scheduled, so a stall also charges those that wait
  Nanoseconds began = 0;
  Nanoseconds ended = 0;
  std::int64_t batch = 0;  // how many requests its call held; 0 if it was never served
};

// All the replicas of a model share this, and whichever is free takes the next request.
struct QueueHead {
  std::int64_t next = 0;
  std::int64_t stopped = 0;
  std::int64_t misses = 0;
};

struct RequestQueue {
  QueueHead* head;
  Request* requests;  // in order of arrival
  std::int64_t count;
};

struct Serving {
  Nanoseconds start = 0;  // on the clock, which all processes share
  std::int64_t max_batch = 1;
  Nanoseconds max_wait = 0;  // of a batch's first request, for others to join it
  // The trial stops once a request has waited this long to be served.
  Nanoseconds overload = 0;
  // It also stops once more responses than `most_misses` have taken longer than `bound`.
  Nanoseconds bound = 0;
  std::int64_t most_misses = 0;
};

// When the batch that starts with request `first` is full, or has waited long enough.
inline Nanoseconds batch_due(const RequestQueue& queue, const Serving& serving,
                             std::int64_t first) {
  const Nanoseconds latest = queue.requests[first].arrival + serving.max_wait;
  const std::int64_t last = first + serving.max_batch - 1;
  return last < queue.count ? std::min(latest, queue.requests[last].arrival) : latest;
}

inline std::int64_t arrived_by(const RequestQueue& queue, std::int64_t first, std::int64_t most,
                               Nanoseconds time) {
  const std::int64_t end = std::min(first + most, queue.count);
  std::int64_t next = first;
  while (next < end && queue.requests[next].arrival <= time) {
    ++next;
  }
  return next - first;
}

// `wait_until(time)` may return early, and stops the loop by throwing. `call(first, size)` serves
// a batch. `after_call()` runs once its responses are stamped.
template <class Clock, class Wait, class Call, class Hook>
void serve(Clock& clock, const RequestQueue& queue, const Serving& serving, Wait&& wait_until,
           Call&& call, Hook&& after_call) {
  std::atomic_ref next(queue.head->next), stopped(queue.head->stopped), misses(queue.head->misses);
  for (std::int64_t first = next; first < queue.count && !stopped; first = next) {
    const Nanoseconds due = batch_due(queue, serving, first);
    const Nanoseconds began = clock.now() - serving.start;
    if (began < due) {
      wait_until(serving.start + due);
      continue;
    }
    if (began - due > serving.overload) {
      stopped = 1;
      return;
    }
    const std::int64_t size = arrived_by(queue, first, serving.max_batch, began);
    if (!next.compare_exchange_strong(first, first + size)) {
      continue;  // another replica took it
    }
    call(first, size);
    const Nanoseconds ended = clock.now() - serving.start;
    for (Request* each = queue.requests + first; each < queue.requests + first + size; ++each) {
      *each = {each->arrival, began, ended, size};
      if (ended - each->arrival > serving.bound && ++misses > serving.most_misses) {
        stopped = 1;
      }
    }
    after_call();
  }
}

}  // namespace torchbench
