#include "runtime/layer_recorder.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <string_view>

#include "runtime/event_timer.h"

namespace torchbench {
namespace {

constexpr size_t kLedgerCapacity = 4'000'000;

std::atomic<LayerRecorder*> running{nullptr};
thread_local LayerRecorder* running_here = nullptr;

std::unique_ptr<DeviceStamps> stamps_for(const std::optional<std::string>& device) {
  return device ? std::make_unique<EventStamps>(c10::Device(*device)) : nullptr;
}

bool begins(std::string_view text, std::string_view start) {
  return text.rfind(start, 0) == 0;
}

// The dispatcher's operators and fused kernels, but not the ranges that torch puts round them.
bool is_operator(std::string_view name) {
  const bool qualified = name.find("::") != name.npos && name.find(' ') == name.npos;
  return qualified || begins(name, "fused_") || begins(name, "triton_");
}

// For a boxed call, the event holds the interpreter's whole stack, with the operator's own on top.
template <class Range>
Listener::Values last(const Range& values, size_t count) {
  Listener::Values found;
  for (size_t index = values.size() - std::min(count, values.size()); index < values.size();
       ++index) {
    found.push_back(&values[index]);
  }
  return found;
}

}  // namespace

LayerRecorder::LayerRecorder(std::vector<Row> parents, bool with_operators, bool follows_script,
                             const std::optional<std::string>& device)
    : modules(stamps_for(device), kLedgerCapacity),
      operators(stamps_for(device), kLedgerCapacity),
      module_calls(parents.size()),
      parents_(std::move(parents)),
      times_operators_(with_operators),
      follows_script_(follows_script) {}

LayerRecorder::~LayerRecorder() {
  stop();
}

bool LayerRecorder::start() {
  LayerRecorder* nobody = nullptr;
  if (!running.compare_exchange_strong(nobody, this)) {
    return false;
  }
  running_here = this;
  return true;
}

void LayerRecorder::stop() {
  if (running == this) {
    unwind(0);
    running = running_here = nullptr;
  }
}

LayerRecorder* LayerRecorder::here() {
  if (LayerRecorder* elsewhere = running_here ? nullptr : running.load()) {
    ++elsewhere->calls_on_other_threads;
  }
  return running_here;
}

void LayerRecorder::clear() {
  modules.clear();
  operators.clear();
  std::fill(module_calls.begin(), module_calls.end(), 0);
  std::fill(operator_calls.begin(), operator_calls.end(), 0);
}

void LayerRecorder::open_call() {
  entered_.clear();
  operators_run_.clear();
  sequence_.clear();
  last_node_.reset();
  nesting_ = heard_ = wanted_ = backward_nodes_ = 0;
  failure_ = nullptr;
  watch_operators();
  if (times_operators_) {
    operators.open(clock_, operator_names.size());
  }
  modules.open(clock_, parents_.size());
}

void LayerRecorder::end_call(bool keep) {
  if (keep && times_operators_) {
    operators.bill(0, clock_.now());
  }
  unwatch_operators();
  listener.reset();
  if (!keep || modules.full() || operators.full()) {
    return;
  }
  modules.close();
  for (const Row row : entered_) {
    ++module_calls[row];
  }
  if (times_operators_) {
    operators.close();
    for (const Row row : operators_run_) {
      ++operator_calls[row];
    }
  }
}

void LayerRecorder::move_to(Row row) {
  row_ = row;
  if (callback_ && c10::GradMode::is_enabled()) {  // without it, no backward pass is heard
    sequence_.emplace_back(at::sequence_number::peek(), row);
  }
}

void LayerRecorder::bill_module(Row row, Nanoseconds now) {
  modules.bill(backward_nodes_ == 0 ? row : parents_.size() + row, now);
}

void LayerRecorder::enter(Row row, bool counted) {
  if (!stack_.empty()) {
    bill_module(row_, clock_.now());
  } else {
    open_call();
  }
  stack_.push_back({row, modules.billed(), spans.size(), nullptr});
  if (counted) {
    entered_.push_back(row);
  }
  if (counted && !range_names.empty()) {
    auto& range = stack_.back().range =
        std::make_shared<at::RecordFunction>(at::RecordScope::USER_SCOPE);
    if (range->isActive()) {
      range->before(std::string_view(range_names[row]));
    }
  }
  move_to(row);
  tell([&](Listener& to) { to.entered(row, counted); });
}

void LayerRecorder::leave() {
  if (stack_.empty()) {
    return;
  }
  tell([](Listener& to) { to.left(); });
  bill_module(row_, clock_.now());
  if (const Frame& frame = stack_.back(); keeps_spans && !modules.full()) {
    spans.emplace_back(frame.row, 0, modules.billed() - frame.billed_before, frame.spans_before);
  }
  stack_.pop_back();
  if (!stack_.empty()) {
    move_to(stack_.back().row);
    return;
  }
  end_call(/*keep=*/!failure_);
  if (failure_) {
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

void LayerRecorder::unwind(size_t depth) {
  if (depth == 0 && !stack_.empty()) {
    stack_.clear();
    failure_ = nullptr;
    end_call(/*keep=*/false);
  }
  while (stack_.size() > depth) {
    leave();
  }
}

// Without operators to see, only backward nodes are subscribed to, and operators run at full speed.
void LayerRecorder::watch_operators() {
  at::RecordFunctionCallback callback(
      [](const at::RecordFunction& event) -> std::unique_ptr<at::ObserverContext> {
        if (running_here && !running_here->telling_) {
          running_here->on_start(event);
        }
        return nullptr;
      },
      [](const at::RecordFunction& event, at::ObserverContext*) {
        if (running_here && !running_here->telling_ && running_here->callback_) {
          running_here->on_end(event);
        }
      });
  if (times_operators_ || follows_script_ || listener) {
    callback.scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION});
  } else if (c10::GradMode::is_enabled()) {
    callback.scopes({at::RecordScope::BACKWARD_FUNCTION});
  } else {
    return;
  }
  callback.needsInputs(listener != nullptr).needsOutputs(listener != nullptr);
  callback_ = at::addThreadLocalCallback(callback);
}

void LayerRecorder::unwatch_operators() {
  if (callback_) {
    at::removeCallback(*std::exchange(callback_, std::nullopt));
  }
}

// The time since the last operator goes to the module that holds both, as it would in Python.
void LayerRecorder::follow_script(Nanoseconds now) {
  Row next = stack_.back().row;
  for (const std::string& frame : torch::jit::currentModuleHierarchy()) {
    if (const size_t name = frame.rfind(':') + 1; frame[name] == kRowTag) {
      next = std::stoul(frame.substr(name + 1));
    }
  }
  Row shared = row_;
  for (Row other = next; shared != other;) {
    Row& deeper = shared > other ? shared : other;
    deeper = parents_[deeper];
  }
  bill_module(shared, now);
  move_to(next);
}

void LayerRecorder::on_start(const at::RecordFunction& event) {
  if (event.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    // Between two nodes, the engine sums the gradients of broadcast and shared tensors. That time
    // belongs to the layer of the earlier node.
    if (last_node_ && last_node_->pass == torch::autograd::get_current_graph_task_id()) {
      modules.bill(parents_.size() + last_node_->row, clock_.now());
    }
    const auto after = std::partition_point(sequence_.begin(), sequence_.end(), [&](auto& from) {
      return from.first <= event.seqNr();
    });
    enter(after == sequence_.begin() ? 0 : std::prev(after)->second, /*counted=*/false);
    ++backward_nodes_;
    return;
  }
  const std::string_view name = event.name();
  if (!is_operator(name)) {
    saw_compiled_code |= begins(name, "TorchDynamo") || begins(name, "Torch-Compiled");
    return;
  }
  if (nesting_ == 0) {
    const Nanoseconds now = clock_.now();
    if (follows_script_ && !listener) {
      follow_script(now);
    }
    if (times_operators_) {
      operators.bill(0, now);
      const auto [entry, is_new] = operator_rows_.try_emplace(event.name(), operator_names.size());
      if (is_new) {
        operator_names.push_back(entry->first);
        operator_calls.push_back(0);
      }
      operators_run_.push_back(entry->second);
    }
  }
  if (listener && nesting_ == wanted_ && nesting_ == heard_) {
    ++heard_;
    tell([&](Listener& to) {
      wanted_ +=
          to.began(event.name(), event.overload_name(), last(event.inputs(), event.num_inputs()));
    });
  }
  ++nesting_;
}

void LayerRecorder::on_end(const at::RecordFunction& event) {
  if (event.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    last_node_ = {row_, torch::autograd::get_current_graph_task_id()};
    leave();
    backward_nodes_ -= std::min<size_t>(backward_nodes_, 1);
    return;
  }
  if (nesting_ == 0 || !is_operator(event.name())) {
    return;
  }
  if (nesting_-- == heard_) {
    wanted_ = --heard_;
    tell([&](Listener& to) { to.ended(last(event.outputs(), event.num_outputs())); });
  }
  if (nesting_ == 0) {
    const Nanoseconds now = clock_.now();
    if (follows_script_ && !listener) {
      bill_module(row_, now);
    }
    if (times_operators_) {
      const Nanoseconds before = operators.billed();
      operators.bill(operators_run_.back(), now);
      if (keeps_spans && !modules.full()) {
        spans.emplace_back(row_, operators_run_.back(), operators.billed() - before, spans.size());
      }
    }
  }
}

}  // namespace torchbench
