#include "core/ledger.h"

#include "check.h"
#include "fakes.h"

using torchbench::Ledger;

namespace {

void rows_add_up_to_the_call() {
  FakeClock clock;
  Ledger ledger(nullptr, 100);
  ledger.open(clock, 2);
  ledger.bill(0, clock.time += 5);
  ledger.bill(1, clock.time += 70);
  ledger.bill(0, clock.time += 3);
  ledger.bill(4, clock.time += 11);
  ledger.close();
  CHECK_EQUAL(ledger.host()[0] == (Ledger::Times{8, 70, 0, 0, 11}), true);
  CHECK_EQUAL(ledger.device().size(), 0U);
}

void excused_time_and_time_between_calls_go_nowhere() {
  FakeClock clock;
  Ledger ledger(nullptr, 100);
  clock.time += 999;
  ledger.open(clock, 1);
  ledger.excuse(400);
  ledger.bill(0, clock.time += 450);
  ledger.close();
  CHECK_EQUAL(ledger.host()[0][0], 50);
}

void an_unfinished_call_leaves_no_trace() {
  FakeClock clock;
  Ledger ledger(nullptr, 100);
  ledger.open(clock, 1);
  ledger.bill(0, clock.time += 1000);
  ledger.open(clock, 1);
  ledger.bill(0, clock.time += 7);
  ledger.close();
  CHECK_EQUAL(ledger.host().size(), 1U);
  CHECK_EQUAL(ledger.host()[0][0], 7);
}

void a_full_ledger_keeps_no_more() {
  FakeClock clock;
  Ledger ledger(nullptr, 6);
  for (int call = 0; call < 5; ++call) {
    ledger.open(clock, 3);
    ledger.close();
  }
  CHECK_EQUAL(ledger.host().size(), 2U);
  CHECK_EQUAL(ledger.full(), true);
  ledger.clear();
  CHECK_EQUAL(ledger.full(), false);
}

}  // namespace

int main() {
  rows_add_up_to_the_call();
  excused_time_and_time_between_calls_go_nowhere();
  an_unfinished_call_leaves_no_trace();
  a_full_ledger_keeps_no_more();
  return failures == 0 ? 0 : 1;
}
