#include "core/reference.h"

#include <algorithm>

#include "check.h"

using torchbench::Reference;

// Every input is 1/2 and every weight 1/4, so an output shows how many products went into it.
int main() {
  Reference reference;
  reference.run(2);
  const float expected = 3 * 3 * Reference::kChannels * 0.5f * 0.25f;
  const auto& output = reference.output();
  CHECK_EQUAL(std::count(output.begin(), output.end(), expected),
              Reference::kSide * Reference::kSide * Reference::kChannels);
  return failures == 0 ? 0 : 1;
}
