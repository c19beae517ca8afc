#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "runtime/runtimes.h"

namespace torchbench {

using RowsByPath = std::unordered_map<std::string, size_t>;

enum class Following {
  // Each node's call stack names its row, which leaves the optimiser free. torch's own call stacks
  // will not do: they leave out the names of ModuleLists.
  kCallStacks,
  // It calls the recorder on entering and leaving a module. Cheaper, but no kernel can be fused
  // across a mark.
  kMarks,
  // The marks also pass each module's output on, and forks run on the calling thread.
  kMarksWithOutputs,
};

// A copy of a TorchScript module's forward that the LayerRecorder can follow.
std::shared_ptr<torch::jit::Function> observable_method(const c10::IValue& module,
                                                        const std::string& method,
                                                        const RowsByPath& rows, Following how);

}  // namespace torchbench
