#include "runtime/script_layers.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inline_fork_wait.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include <deque>
#include <optional>

#include "runtime/layer_recorder.h"

namespace torchbench {
namespace {

namespace jit = torch::jit;

void register_marks() {
  // Conservative aliasing marks them as having side effects, so that no pass drops or moves them.
  static const jit::RegisterOperators marks({
      jit::Operator(
          "torchbench::enter(int row) -> ()",
          [](jit::Stack& stack) {
            const auto row = static_cast<size_t>(jit::pop(stack).toInt());
            if (auto* recorder = LayerRecorder::here()) {
              recorder->enter(row, /*counted=*/true);
            }
          },
          c10::AliasAnalysisKind::CONSERVATIVE),
      jit::Operator(
          "torchbench::leave(Any output) -> ()",
          [](jit::Stack& stack) {
            const c10::IValue output = jit::pop(stack);
            if (auto* recorder = LayerRecorder::here()) {
              recorder->tell([&](Listener& listener) { listener.returned(output); });
              recorder->leave();
            }
          },
          c10::AliasAnalysisKind::CONSERVATIVE),
  });
}

void collect_nodes(jit::Block* block, std::vector<jit::Node*>& found) {
  for (jit::Node* node : block->nodes()) {
    found.push_back(node);
    for (jit::Block* inner : node->blocks()) {
      collect_nodes(inner, found);
    }
  }
}

std::vector<jit::Node*> nodes_of(jit::Graph& graph) {
  std::vector<jit::Node*> found;
  collect_nodes(graph.block(), found);
  return found;
}

// Empty where the module is chosen at run time.
std::optional<std::string> path_of(jit::Value* value, const std::string& own) {
  jit::Node* node = value->node();
  if (node->kind() != c10::prim::GetAttr) {
    return value == node->owningGraph()->inputs()[0] ? std::optional(own) : std::nullopt;
  }
  const auto parent = path_of(node->input(), own);
  if (!parent) {
    return std::nullopt;
  }
  return *parent + (parent->empty() ? "" : ".") + node->s(c10::attr::name);
}

bool has_row(const jit::Node& node) {
  const auto stack = node.callstack();
  return stack && (*stack)->function_name()[0] == kRowTag;
}

class Inliner {
 public:
  Inliner(const RowsByPath& rows, Following how) : rows_(rows), how_(how) {}

  std::shared_ptr<jit::Graph> expand(jit::Function& method, const std::string& path) {
    method.ensure_defined();
    auto graph = jit::toGraphFunction(method).graph()->copy();
    if (how_ == Following::kMarksWithOutputs) {
      jit::InlineForkWait(graph);  // the recorder sees one thread
    }
    for (jit::Node* node : nodes_of(*graph)) {
      if (node->kind() == c10::prim::CallMethod) {
        replace_call(node, path);
      }
    }
    jit::Inline(*graph);
    const c10::QualifiedName name(kRowTag + std::to_string(rows_.at(path)));
    jit::Function* tag = &functions.emplace_back(name, std::make_shared<jit::Graph>(), nullptr);
    for (jit::Node* node : nodes_of(*graph)) {
      if (!has_row(*node)) {
        node->setCallStack(c10::make_intrusive<jit::InlinedCallStack>(tag, node->sourceRange()));
      }
    }
    return graph;
  }

  // A call stack points to a function, so each row has an empty one that bears its name.
  std::deque<jit::GraphFunction> functions;

 private:
  void replace_call(jit::Node* call, const std::string& caller) {
    const auto type = call->input(0)->type()->cast<c10::ClassType>();
    const auto path = path_of(call->input(0), caller);
    if (!type || !path || !rows_.count(*path)) {
      return;
    }
    jit::Function& method = type->getMethod(call->s(c10::attr::name));
    if (!method.isGraphFunction()) {
      return;
    }
    jit::Graph& graph = *call->owningGraph();
    const jit::WithInsertPoint here(call);
    const bool marks = how_ != Following::kCallStacks && *path != caller;
    if (marks) {
      const auto row = static_cast<std::int64_t>(rows_.at(*path));
      mark(graph, "torchbench::enter", graph.insertConstant(row));
    }
    jit::Value* output = jit::insertGraph(graph, *expand(method, *path), call->inputs()).at(0);
    if (marks) {
      mark(graph, "torchbench::leave",
           how_ == Following::kMarks ? graph.insertConstant(c10::IValue()) : output);
    }
    call->output()->replaceAllUsesWith(output);
    call->destroy();
  }

  static void mark(jit::Graph& graph, const char* name, jit::Value* argument) {
    graph.insertNode(graph.create(c10::Symbol::fromQualString(name), {argument}, 0));
  }

  RowsByPath rows_;
  Following how_;
};

}  // namespace

std::shared_ptr<jit::Function> observable_method(const c10::IValue& module,
                                                 const std::string& method, const RowsByPath& rows,
                                                 Following how) {
  register_marks();
  jit::Function& root = module.toObjectRef().type()->getMethod(method);
  const auto owner = std::make_shared<Inliner>(rows, how);
  auto graph = owner->expand(root, "");
  return {owner, &owner->functions.emplace_back(root.qualname(), std::move(graph), nullptr)};
}

}  // namespace torchbench
