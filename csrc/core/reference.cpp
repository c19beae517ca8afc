#include "core/reference.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>

#include "core/clock.h"

namespace torchbench {
namespace {

constexpr int kTaps = Reference::kTaps;
// The sums for this many pixels and vectors of channels stay in 12 registers.
constexpr int kTilePixels = 6, kTileVectors = 2, kTileSums = kTilePixels * kTileVectors;

// The layout of the memory, in floats. The weights (2.4 MB) and the array that is read (4.2 MB)
// are both larger than a core's own caches.
constexpr std::size_t kWeightsAt = Reference::kPixels * kTaps;
constexpr std::size_t kArrayAt = kWeightsAt + kTaps * Reference::kChannels;
constexpr std::size_t kMappedBytes = (kArrayAt + Reference::kFloatsRead) * sizeof(float);

template <class Vector>
constexpr int kLanes = sizeof(Vector) / sizeof(float);

template <class Vector>
[[gnu::always_inline]] inline double sum_of_lanes(const Vector& vector) {
  double total = 0;
  for (int lane = 0; lane < kLanes<Vector>; ++lane) {
    total += vector[lane];
  }
  return total;
}

// A 3x3 convolution whose input is already unfolded, with a row of taps for each pixel.
template <class Vector>
[[gnu::always_inline]] inline double convolve_with(const float* memory) {
  constexpr int kWidth = kTileVectors * kLanes<Vector>;
  Vector total = {};
  for (int channel = 0; channel < Reference::kChannels; channel += kWidth) {
    for (int pixel = 0; pixel < Reference::kPixels; pixel += kTilePixels) {
      const float* input = memory + pixel * kTaps;
      const float* weights = memory + kWeightsAt + channel * kTaps;
      Vector sums[kTileSums] = {};
      for (int tap = 0; tap < kTaps; ++tap, weights += kWidth) {
#pragma GCC unroll 12
        for (int sum = 0; sum < kTileSums; ++sum) {
          Vector weight;
          std::memcpy(&weight, weights + sum % kTileVectors * kLanes<Vector>, sizeof weight);
          sums[sum] += weight * input[sum / kTileVectors * kTaps + tap];
        }
      }
#pragma GCC unroll 12
      for (int sum = 0; sum < kTileSums; ++sum) {
        total += sums[sum];
      }
    }
  }
  return sum_of_lanes(total);
}

template <class Vector>
[[gnu::always_inline]] inline double read_with(const float* memory) {
  // Several sums, so that the loop waits for memory and not for the previous addition.
  constexpr int kSums = 4;
  Vector sums[kSums] = {};
  for (std::size_t at = 0; at < Reference::kFloatsRead; at += kSums * kLanes<Vector>) {
#pragma GCC unroll 4
    for (int sum = 0; sum < kSums; ++sum) {
      Vector values;
      std::memcpy(&values, memory + kArrayAt + at + sum * kLanes<Vector>, sizeof values);
      sums[sum] += values;
    }
  }
  return sum_of_lanes<Vector>(sums[0] + sums[1] + sums[2] + sums[3]);
}

struct VectorKernels {
  const char* instructions;
  double (*convolve)(const float*);
  double (*read)(const float*);
};

// Every kernel starts on a cache line, so that its speed does not depend on where it is linked.
using Floats4 [[gnu::vector_size(16)]] = float;

[[gnu::aligned(64)]] double convolve_128(const float* memory) {
  return convolve_with<Floats4>(memory);
}

[[gnu::aligned(64)]] double read_128(const float* memory) {
  return read_with<Floats4>(memory);
}

#if defined(__x86_64__)
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

[[gnu::aligned(64), gnu::target("avx2,fma")]] double convolve_256(const float* memory) {
  return convolve_with<Floats8>(memory);
}

[[gnu::aligned(64), gnu::target("avx2,fma")]] double read_256(const float* memory) {
  return read_with<Floats8>(memory);
}

[[gnu::aligned(64), gnu::target("avx512f")]] double convolve_512(const float* memory) {
  return convolve_with<Floats16>(memory);
}

[[gnu::aligned(64), gnu::target("avx512f")]] double read_512(const float* memory) {
  return read_with<Floats16>(memory);
}
#endif

// The widest vectors, as torch would use: a core slows down differently for each width.
VectorKernels widest_kernels() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) {
    return {"AVX-512", convolve_512, read_512};
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return {"AVX2", convolve_256, read_256};
  }
#endif
  return {"128 bits", convolve_128, read_128};
}

// Makes the compiler compute a value that nothing reads.
template <class Number>
void keep(Number value) {
  asm volatile("" : : "m"(value) : "memory");
}

}  // namespace

// The memory is mapped directly. Through malloc, it would change how many page faults the model
// takes.
Reference::Reference() {
  void* mapped =
      mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    throw std::bad_alloc();
  }
  memory_ = static_cast<float*>(mapped);
  std::fill_n(memory_, kMappedBytes / sizeof(float), 0.5f);
}

Reference::~Reference() {
  munmap(memory_, kMappedBytes);
}

double Reference::convolve() const {
  return widest_kernels().convolve(memory_);
}

double Reference::read_memory() const {
  return widest_kernels().read(memory_);
}

// Independent integer sums fill the core's scalar units, which a sibling hardware thread shares.
[[gnu::aligned(64), gnu::noinline]] std::uint64_t Reference::count() const {
  std::uint64_t a = 0, b = 0, c = 0, d = 0, e = 0, f = 0;
  for (std::uint64_t step = 0; step < kSteps; ++step) {
    a += step, b += step, c += step, d += step, e += step, f += step;
    asm volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e), "+r"(f));
  }
  return a + b + c + d + e + f;
}

double Reference::read(const OnThreads& on_threads) const {
  const MonotonicClock clock;
  const auto time = [&](const Kernel& kernel) {
    const Nanoseconds start = clock.now();
    on_threads(kernel);
    return static_cast<double>(clock.now() - start);
  };
  // The first run refills the caches, so that the time does not depend on what the model evicted.
  const auto time_when_warm = [&](const Kernel& kernel) {
    on_threads(kernel);
    return time(kernel);
  };
  const double vector = time_when_warm([this] { keep(convolve()); });
  const double memory = time_when_warm([this] { keep(read_memory()); });
  const double scalar = time([this] { keep(count()); });
  return std::cbrt(vector * memory * scalar);
}

// Any change to the work must raise the number, or old results would be compared with new ones.
std::string Reference::name() const {
  return std::string("three kernels 1, ") + widest_kernels().instructions +
         ", compiler " __VERSION__;
}

}  // namespace torchbench
