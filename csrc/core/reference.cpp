#include "core/reference.h"

#include <cstdint>
#include <cstring>

namespace torchbench {
namespace {

constexpr int kSide = Reference::kSide, kChannels = Reference::kChannels;
constexpr int kPadded = kSide + 2, kTaps = 9;
// The sums for this many pixels and vectors of channels stay in 12 registers.
constexpr int kPixels = 6, kVectors = 2;
constexpr std::size_t kLineBytes = 64, kSpare = kLineBytes / sizeof(float);

// Loads that straddle cache lines would make the time depend on malloc.
const float* on_a_line(const std::vector<float>& values) {
  const auto address = reinterpret_cast<std::uintptr_t>(values.data());
  return values.data() + (-address % kLineBytes) / sizeof(float);
}

template <class Vector>
[[gnu::always_inline]] inline void convolve_tile(const float* input, const float* weights,
                                                 float* output) {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  Vector sums[kPixels * kVectors] = {};
  for (int tap = 0; tap < kTaps; ++tap) {
    const float* pixels = input + (tap / 3 * kPadded + tap % 3) * kChannels;
    for (int channel = 0; channel < kChannels; ++channel, weights += kVectors * kLanes) {
#pragma GCC unroll 12
      for (int sum = 0; sum < kPixels * kVectors; ++sum) {
        Vector weight;
        std::memcpy(&weight, weights + sum % kVectors * kLanes, sizeof weight);
        sums[sum] += weight * pixels[sum / kVectors * kChannels + channel];
      }
    }
  }
#pragma GCC unroll 12
  for (int sum = 0; sum < kPixels * kVectors; ++sum) {
    const Vector value = sums[sum];
    std::memcpy(output + sum / kVectors * kChannels + sum % kVectors * kLanes, &value,
                sizeof value);
  }
}

template <class Vector>
[[gnu::always_inline]] inline void convolve(const float* input, const float* weights,
                                            float* output) {
  constexpr int kWidth = kVectors * sizeof(Vector) / sizeof(float);
  for (int channel = 0; channel < kChannels; channel += kWidth) {
    for (int pixel = 0; pixel < kSide * kSide; pixel += kPixels) {
      convolve_tile<Vector>(input + (pixel / kSide * kPadded + pixel % kSide) * kChannels,
                            weights + channel * kTaps * kChannels,
                            output + pixel * kChannels + channel);
    }
  }
}

struct Kernel {
  const char* instructions;
  void (*run)(const float*, const float*, float*);
};

using Floats4 [[gnu::vector_size(16)]] = float;

void convolve_128(const float* input, const float* weights, float* output) {
  convolve<Floats4>(input, weights, output);
}

#if defined(__x86_64__)
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

[[gnu::target("avx2,fma")]] void convolve_256(const float* input, const float* weights,
                                              float* output) {
  convolve<Floats8>(input, weights, output);
}

[[gnu::target("avx512f")]] void convolve_512(const float* input, const float* weights,
                                             float* output) {
  convolve<Floats16>(input, weights, output);
}
#endif

// The widest vectors, as torch would use: a core slows down differently for each width.
Kernel widest_kernel() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) {
    return {"AVX-512", convolve_512};
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return {"AVX2", convolve_256};
  }
#endif
  return {"128 bits", convolve_128};
}

}  // namespace

Reference::Reference()
    : input_(kPadded * kPadded * kChannels + kSpare, 0.5f),
      weights_(kTaps * kChannels * kChannels + kSpare, 0.25f),
      output_(kSide * kSide * kChannels) {}

void Reference::run(std::int64_t calls) {
  const Kernel kernel = widest_kernel();
  for (std::int64_t call = 0; call < calls; ++call) {
    kernel.run(on_a_line(input_), on_a_line(weights_), output_.data());
  }
}

// Any change to the work must raise the number, or old results would be compared with new ones.
std::string Reference::name() const {
  return std::string("convolution 1, ") + widest_kernel().instructions + ", compiler " __VERSION__;
}

}  // namespace torchbench
