#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/ledger.h"

namespace c10 {
struct IValue;
}
namespace at {
struct RecordFunction;
}

namespace torchbench {

// Starts the name that script_layers.cpp puts in a TorchScript node's call stack; its row follows.
constexpr char kRowTag = '#';

// Hears everything about one call. Its own time is left out of the ledgers.
class Listener {
 public:
  using Values = std::vector<const c10::IValue*>;
  virtual ~Listener() = default;

  virtual void entered(size_t row, bool counted) = 0;
  virtual void returned(const c10::IValue& output) = 0;
  virtual void left() = 0;
  // Returns whether it also wants the operators that this one calls.
  virtual bool began(const char* name, const char* overload, const Values& inputs) = 0;
  virtual void ended(const Values& outputs) = 0;
};

// Times the modules of a model, and if asked its outermost operators, on one thread.
//
// Row 0 is the root, and a parent's row comes before its children's. A call lasts from the first
// enter() to the matching leave(). In the operators' ledger, row 0 is the time between operators.
// The modules' ledger has each row twice: after all the rows come their backward passes.
class LayerRecorder {
 public:
  using Row = Ledger::Row;

  LayerRecorder(std::vector<Row> parents, bool operators, bool follows_script,
                const std::optional<std::string>& device);
  ~LayerRecorder();

  // False if another recorder is running. Until stop(), here() finds this one on this thread.
  bool start();
  void stop();
  static LayerRecorder* here();

  void enter(Row row, bool counted);
  void leave();
  // For an exception: leaves all that was entered above `depth`. At 0 it drops the call.
  void unwind(size_t depth);
  size_t depth() const { return stack_.size(); }
  void clear();

  // Calls the listener, if there is one. What that throws is raised by the call's last leave(),
  // since torch swallows the exceptions of its observers.
  template <class Message>
  void tell(Message&& message) {
    if (!listener || failure_) {
      return;
    }
    const Nanoseconds start = clock_.now();
    telling_ = true;
    try {
      message(*listener);
    } catch (...) {
      failure_ = std::current_exception();
    }
    telling_ = false;
    const Nanoseconds taken = clock_.now() - start;
    modules.excuse(taken);
    operators.excuse(taken);
  }

  std::unique_ptr<Listener> listener;  // dropped when a call ends
  Ledger modules;
  Ledger operators;
  std::vector<std::int64_t> module_calls;
  std::vector<std::int64_t> operator_calls{0};
  std::vector<std::string> operator_names{""};
  // If there is a name for each row, every call of a module is a range for torch's profilers.
  std::vector<std::string> range_names;
  // If asked for: each single call as it ended, as (module, operator or 0, time, the index of the
  // first span inside it).
  bool keeps_spans = false;
  std::vector<std::tuple<Row, Row, Nanoseconds, size_t>> spans;
  bool saw_compiled_code = false;
  std::atomic<std::int64_t> calls_on_other_threads{0};

 private:
  struct Frame {
    Row row;
    Nanoseconds billed_before;
    size_t spans_before;
    std::shared_ptr<at::RecordFunction> range;
  };

  // The backward node that ended last, and the backward pass that it was part of.
  struct EndedNode {
    Row row;
    int pass;
  };

  void open_call();
  void end_call(bool keep);
  void watch_operators();
  void unwatch_operators();
  void move_to(Row row);
  void bill_module(Row row, Nanoseconds now);
  void follow_script(Nanoseconds now);
  void on_start(const at::RecordFunction& event);
  void on_end(const at::RecordFunction& event);

  MonotonicClock clock_;
  std::vector<Row> parents_;
  bool times_operators_;
  bool follows_script_;

  std::vector<Frame> stack_;
  Row row_ = 0;  // the top of the stack, or the module inside it that TorchScript has reached
  std::vector<Row> entered_;
  size_t backward_nodes_ = 0;  // that are running
  std::optional<EndedNode> last_node_;
  // From which autograd sequence number on each row ran, which places the backward pass.
  std::vector<std::pair<std::int64_t, Row>> sequence_;

  std::optional<std::uint64_t> callback_;
  std::unordered_map<std::string, Row> operator_rows_;
  std::vector<Row> operators_run_;
  size_t nesting_ = 0;
  size_t heard_ = 0;      // how many of the open operators the listener was told of
  size_t wanted_ = 0;     // the nesting at which it wants the next
  bool telling_ = false;  // operators that the listener runs are not the model's
  std::exception_ptr failure_;
};

}  // namespace torchbench
