#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace torchbench {

// Fixed work, whose time shows how fast the machine is at the moment. It uses none of torch's
// kernels, so that a change in torch does not cancel out of a model's ratio to it.
//
// Other work on a machine slows three things independently, and a model needs all three: the vector
// units, the shared cache, and the scalar units that run Python and torch's dispatcher. There is
// one kernel for each.
class Reference {
 public:
  using Kernel = std::function<void()>;
  // Runs a kernel once on each of the model's threads, and returns when the last has finished.
  using OnThreads = std::function<void(const Kernel&)>;

  static constexpr int kPixels = 24, kTaps = 3 * 3 * 256, kChannels = 256;
  static constexpr std::size_t kFloatsRead = 1 << 20;
  static constexpr std::uint64_t kSteps = 100'000;

  Reference();
  ~Reference();
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;

  // The geometric mean of the kernels' times, in nanoseconds.
  double read(const OnThreads& on_threads) const;

  // Times are comparable only under one name, which holds the instruction set and the compiler.
  std::string name() const;

  // The kernels. Each returns a sum of all that it computed.
  double convolve() const;
  double read_memory() const;
  std::uint64_t count() const;

 private:
  float* memory_;
};

}  // namespace torchbench
