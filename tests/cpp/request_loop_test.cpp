#include "core/request_loop.h"

#include <vector>

#include "check.h"
#include "fakes.h"

using torchbench::Nanoseconds;

namespace {

constexpr Nanoseconds kNever = 1'000'000'000;

// Every call takes 100, whatever its batch.
struct Trial {
  FakeClock clock;
  torchbench::QueueHead head;
  std::vector<torchbench::Request> requests;
  torchbench::Serving serving{clock.time, 1, 0, kNever, kNever, 0};

  explicit Trial(const std::vector<Nanoseconds>& arrivals) {
    for (const Nanoseconds arrival : arrivals) {
      requests.push_back({arrival});
    }
  }

  void run() {
    serve(
        clock, {&head, requests.data(), std::ssize(requests)}, serving,
        [&](Nanoseconds time) { clock.time = time; }, [&](auto, auto) { clock.time += 100; },
        [] {});
  }

  Nanoseconds response(int index) const { return requests[index].ended - requests[index].arrival; }
};

void a_response_counts_from_the_scheduled_arrival() {
  Trial trial({10, 20, 30, 1000});
  trial.run();
  CHECK_EQUAL(trial.response(0), 100);
  CHECK_EQUAL(trial.response(1), 190);
  CHECK_EQUAL(trial.response(2), 280);
  CHECK_EQUAL(trial.response(3), 100);
}

void a_batch_leaves_when_it_is_full_or_has_waited() {
  Trial trial({10, 20, 30, 500, 540, 900});
  trial.serving.max_batch = 3;
  trial.serving.max_wait = 50;
  trial.run();
  CHECK_EQUAL(trial.requests[0].began, 30);
  CHECK_EQUAL(trial.requests[2].batch, 3);
  CHECK_EQUAL(trial.requests[3].began, 550);
  CHECK_EQUAL(trial.requests[4].batch, 2);
  CHECK_EQUAL(trial.response(5), 150);
}

void overload_stops_it() {
  Trial trial({0, 1, 2, 3, 4});
  trial.serving.overload = 250;
  trial.run();
  CHECK_EQUAL(trial.head.stopped, 1);
  CHECK_EQUAL(trial.requests[2].batch, 1);
  CHECK_EQUAL(trial.requests[3].batch, 0);
}

void too_many_misses_stop_it() {
  Trial trial({0, 1, 2, 3, 4});
  trial.serving.bound = 100;
  trial.serving.most_misses = 1;
  trial.run();
  CHECK_EQUAL(trial.head.misses, 2);
  CHECK_EQUAL(trial.head.next, 3);
}

}  // namespace

int main() {
  a_response_counts_from_the_scheduled_arrival();
  a_batch_leaves_when_it_is_full_or_has_waited();
  overload_stops_it();
  too_many_misses_stop_it();
  return failures == 0 ? 0 : 1;
}
