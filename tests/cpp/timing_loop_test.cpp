#include <stdexcept>

#include "check.h"
#include "fakes.h"

using torchbench::Plan;
using torchbench::record;

namespace {

const auto no_hook = [] {};

void each_sample_is_its_own_call() {
  FakeClock clock;
  FakeWork work;
  SampleBuffer buffer;
  int calls = 0;
  work.on_call = [&] { clock.time += 100 * ++calls; };
  record(clock, work, Plan{3}, buffer.recording(), nullptr, no_hook);
  CHECK_EQUAL(buffer.finished, 3);
  CHECK_EQUAL(calls, 3);
  CHECK_EQUAL(buffer.samples[0].elapsed, 100);
  CHECK_EQUAL(buffer.samples[2].elapsed, 300);
  CHECK_EQUAL(buffer.samples[3].elapsed, 0);
}

void destruction_and_the_hook_stay_out_of_the_sample() {
  FakeClock clock;
  FakeWork work;
  SampleBuffer buffer;
  work.on_call = [&] { clock.time += 100; };
  work.on_release = [&] { clock.time += 7; };
  record(clock, work, Plan{2}, buffer.recording(), nullptr, [&] { clock.time += 5000; });
  CHECK_EQUAL(buffer.samples[1].elapsed, 100);
  CHECK_EQUAL(buffer.samples[1].release, 7);
}

void a_batch_pays_for_one_clock_read() {
  FakeClock clock{.read_cost = 30};
  FakeWork work;
  SampleBuffer buffer;
  work.on_call = [&] { clock.time += 2; };
  record(clock, work, Plan{1, 1000}, buffer.recording(), nullptr, no_hook);
  CHECK_EQUAL(buffer.samples[0].elapsed, 2030);
}

void zero_samples_run_nothing() {
  FakeClock clock;
  FakeWork work;
  SampleBuffer buffer;
  int calls = 0;
  work.on_call = [&] { ++calls; };
  record(clock, work, Plan{0}, buffer.recording(), nullptr, no_hook);
  CHECK_EQUAL(buffer.finished, 0);
  CHECK_EQUAL(calls, 0);
}

void the_budget_ends_the_loop_but_allows_one_sample() {
  FakeClock clock;
  FakeWork work;
  SampleBuffer buffer;
  work.on_call = [&] { clock.time += 100; };
  record(clock, work, Plan{10, 1, 250}, buffer.recording(), nullptr, no_hook);
  CHECK_EQUAL(buffer.finished, 3);
  record(clock, work, Plan{10, 1, 0}, buffer.recording(), nullptr, no_hook);
  CHECK_EQUAL(buffer.finished, 1);
}

void finished_samples_survive(bool failing_hook) {
  FakeClock clock;
  FakeWork work;
  SampleBuffer buffer;
  int turns = 0;
  const auto fail_on_third = [&] {
    if (++turns == 3) {
      throw std::runtime_error("stop");
    }
  };
  work.on_call = [&] {
    clock.time += 100;
    if (!failing_hook) {
      fail_on_third();
    }
  };
  bool thrown = false;
  try {
    record(clock, work, Plan{10}, buffer.recording(), nullptr, [&] {
      if (failing_hook) {
        fail_on_third();
      }
    });
  } catch (const std::runtime_error&) {
    thrown = true;
  }
  CHECK_EQUAL(thrown, true);
  CHECK_EQUAL(buffer.finished, 2);
  CHECK_EQUAL(buffer.samples[1].elapsed, 100);
}

void granularity_is_the_cost_or_the_tick() {
  FakeClock fine{.read_cost = 30};
  CHECK_EQUAL(torchbench::clock_granularity(fine), 30);
  struct {
    FakeClock inner{.read_cost = 30};
    torchbench::Nanoseconds now() { return inner.now() / 1000 * 1000; }
  } coarse;
  CHECK_EQUAL(torchbench::clock_granularity(coarse), 1000);
}

}  // namespace

int main() {
  each_sample_is_its_own_call();
  destruction_and_the_hook_stay_out_of_the_sample();
  a_batch_pays_for_one_clock_read();
  zero_samples_run_nothing();
  the_budget_ends_the_loop_but_allows_one_sample();
  finished_samples_survive(/*failing_hook=*/true);
  finished_samples_survive(/*failing_hook=*/false);
  granularity_is_the_cost_or_the_tick();
  return failures == 0 ? 0 : 1;
}
