#pragma once

#include <iostream>

inline int failures = 0;

#define CHECK_EQUAL(actual, expected)                                                      \
  do {                                                                                     \
    if (const auto found = (actual); found != (expected)) {                                \
      std::cerr << __FILE__ << ":" << __LINE__ << ": " #actual " is " << found << ", not " \
                << (expected) << "\n";                                                     \
      ++failures;                                                                          \
    }                                                                                      \
  } while (false)
