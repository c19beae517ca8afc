#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "runtime/runtimes.h"

namespace torchbench {

using RowsByPath = std::unordered_map<std::string, size_t>;

// A copy of a TorchScript module's forward that the LayerRecorder can follow.
//
// Each node's call stack names its row, which costs nothing and leaves the optimiser free. torch's
// own call stacks will not do: they leave out the names of ModuleLists. With `marked`, the copy
// also calls the recorder on entering and leaving a module, which gives exact calls and outputs
// but would keep the optimiser from merging work across modules.
std::shared_ptr<torch::jit::Function> observable_forward(const c10::IValue& module,
                                                         const RowsByPath& rows, bool marked);

}  // namespace torchbench
