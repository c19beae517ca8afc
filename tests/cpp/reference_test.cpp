#include "core/reference.h"

#include <chrono>
#include <thread>

#include "check.h"

using torchbench::Reference;

namespace {

// Every value in memory is 1/2, so a sum shows how much work went into it.
void each_kernel_does_all_its_work() {
  const Reference reference;
  const double products = 1.0 * Reference::kPixels * Reference::kChannels * Reference::kTaps;
  CHECK_EQUAL(reference.convolve(), products / 4);
  CHECK_EQUAL(reference.read_memory(), Reference::kFloatsRead / 2.0);
  CHECK_EQUAL(reference.count(), 6 * Reference::kSteps * (Reference::kSteps - 1) / 2);
}

void a_reading_is_the_geometric_mean_of_the_three_warm_runs() {
  const int milliseconds[] = {0, 1, 0, 1, 216};
  int runs = 0;
  const double reading = Reference().read([&](const Reference::Kernel&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds[runs++]));
  });
  CHECK_EQUAL(runs, 5);
  // It is 6 ms if no sleep overruns, and the arithmetic mean would be 72 ms.
  CHECK_EQUAL(reading >= 6e6 && reading < 70e6, true);
}

}  // namespace

int main() {
  each_kernel_does_all_its_work();
  a_reading_is_the_geometric_mean_of_the_three_warm_runs();
  return failures == 0 ? 0 : 1;
}
