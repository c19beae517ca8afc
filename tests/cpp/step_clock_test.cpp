#include "core/step_clock.h"

#include "check.h"
#include "fakes.h"

using StepClock = torchbench::StepClock<FakeClock>;

namespace {

void parts_add_up_to_the_step() {
  StepClock steps;
  steps.start(4);
  steps.clock.time += 5;
  steps.begin(1);
  steps.clock.time += 70;
  steps.begin(4);
  steps.clock.time += 3;
  CHECK_EQUAL(steps.stop().first == (StepClock::Spans{{4, 5}, {1, 70}, {4, 3}}), true);
}

void the_time_between_steps_goes_nowhere() {
  StepClock steps;
  steps.start(0);
  steps.clock.time += 10;
  steps.stop();
  steps.clock.time += 999;
  steps.start(2);
  steps.clock.time += 20;
  CHECK_EQUAL(steps.stop().first == (StepClock::Spans{{2, 20}}), true);
}

}  // namespace

int main() {
  parts_add_up_to_the_step();
  the_time_between_steps_goes_nowhere();
  return failures;
}
