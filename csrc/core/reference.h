#pragma once

#include <string>
#include <vector>

#include "core/work.h"

namespace torchbench {

// Fixed work, whose time shows how fast the machine is at the moment. It uses nothing of torch, so
// that a change in torch does not cancel out of a model's ratio to it.
//
// It is a 3x3 convolution, channels last. Of the kernels tried, this followed real models best:
// like them it keeps the vector units busy, and its weights overflow a core's own caches.
class Reference final : public Work {
 public:
  static constexpr int kSide = 12;
  static constexpr int kChannels = 256;

  Reference();
  void run(std::int64_t calls) override;

  // Times are comparable only under one name, which holds the instruction set and the compiler.
  std::string name() const;
  const std::vector<float>& output() const { return output_; }

 private:
  std::vector<float> input_, weights_, output_;
};

}  // namespace torchbench
