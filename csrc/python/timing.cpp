// The timing loop, and the Python callables that it can drive.

#include <pybind11/stl.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/event_counter.h"
#include "core/reference.h"
#include "core/request_loop.h"
#include "core/step_clock.h"
#include "core/timing_loop.h"
#include "python/bindings.h"
#include "runtime/thread_pool.h"

namespace torchbench {
namespace {

class PythonCall final : public Call, public NeedsGil {
 public:
  explicit PythonCall(py::object function) : function_(std::move(function)) {}

  void feed(const py::tuple& args, const py::dict& kwargs) override {
    values_ = py::tuple(args + py::tuple(kwargs.attr("values")()));
    keywords_ = kwargs.empty() ? py::object() : py::tuple(kwargs);
    positional_ = args.size();
  }

  void run(std::int64_t calls) override {
    PyObject* const* values = reinterpret_cast<PyTupleObject*>(values_.ptr())->ob_item;
    for (std::int64_t call = 0; call < calls; ++call) {
      PyObject* output = PyObject_Vectorcall(function_.ptr(), values, positional_, keywords_.ptr());
      if (output == nullptr) {
        throw py::error_already_set();
      }
      if (keep_output_) {
        keep_output_ = false;
        output_ = py::reinterpret_steal<py::object>(output);
      } else {
        Py_DECREF(output);
      }
    }
  }

  py::object take_output() override { return std::exchange(output_, py::none()); }

 private:
  py::object function_;
  py::tuple values_;
  py::object keywords_;
  size_t positional_ = 0;
  py::object output_ = py::none();
};

class PythonLoad final : public Work, public NeedsGil {
 public:
  explicit PythonLoad(py::object loader) : loader_(std::move(loader)) {}

  void run(std::int64_t) override { model_ = loader_(); }
  void release() override {
    model_ = py::object();
    PyGC_Collect();  // graphs hold cycles, which a later load would otherwise pay to free
  }

 private:
  py::object loader_;
  py::object model_;
};

Recording view_as_recording(const py::buffer_info& memory, std::int64_t samples) {
  const auto bytes = static_cast<size_t>(memory.size * memory.itemsize);
  if (samples < 0 || bytes < sizeof(std::int64_t) ||
      static_cast<size_t>(samples) > (bytes - sizeof(std::int64_t)) / sizeof(Sample)) {
    throw py::value_error("the buffer is too small for that many samples");
  }
  auto* words = static_cast<std::int64_t*>(memory.ptr);
  return {reinterpret_cast<Sample*>(words + 1), words};
}

// Nothing else would hear Ctrl-C in a native loop.
void check_signals() {
  if (PyErr_CheckSignals() != 0) {
    throw py::error_already_set();
  }
}

void record_into(Work& work, const py::buffer& buffer, std::int64_t samples, std::int64_t calls,
                 std::optional<Nanoseconds> budget, const py::object& before, DeviceTimer* device) {
  const py::buffer_info memory = buffer.request(/*writable=*/true);
  const Recording recording = view_as_recording(memory, samples);
  const Plan plan{samples, calls, budget.value_or(Plan().budget)};
  std::optional<py::gil_scoped_release> released;
  if (dynamic_cast<NeedsGil*>(&work) == nullptr) {
    released.emplace();
  }
  MonotonicClock clock;
  record(clock, work, plan, recording, device, [&before] {
    const py::gil_scoped_acquire gil;
    check_signals();
    if (!before.is_none()) {
      before();
    }
  });
}

RequestQueue view_as_queue(const py::buffer_info& memory) {
  const auto bytes = static_cast<size_t>(memory.size * memory.itemsize);
  if (bytes < sizeof(QueueHead)) {
    throw py::value_error("the buffer is too small for a queue");
  }
  auto* head = static_cast<QueueHead*>(memory.ptr);
  const auto count = static_cast<std::int64_t>((bytes - sizeof(QueueHead)) / sizeof(Request));
  return {head, reinterpret_cast<Request*>(head + 1), count};
}

// It sleeps as an idle server does, which lets the core and its caches go cold. It wakes a little
// early and the loop spins from there, so that the timer's lateness is not charged to a request.
void sleep_towards(const MonotonicClock& clock, Nanoseconds time) {
  constexpr Nanoseconds kSpin = 200'000, kLongestSleep = 100'000'000;
  if (const Nanoseconds left = time - clock.now() - kSpin; left > 0) {
    {
      const py::gil_scoped_release released;
      std::this_thread::sleep_for(std::chrono::nanoseconds(std::min(left, kLongestSleep)));
    }
    check_signals();
  }
}

// `calls` has, for each batch size from 1 up, the calls that take turns at that size.
void serve_queue(const std::vector<std::vector<Work*>>& calls, const py::buffer& buffer,
                 Nanoseconds start, Nanoseconds max_wait, Nanoseconds overload, Nanoseconds bound,
                 std::int64_t most_misses, const py::object& after, DeviceTimer* device) {
  if (calls.empty() || std::ranges::any_of(calls, [](auto& turns) { return turns.empty(); })) {
    throw py::value_error("every batch size needs a call");
  }
  const py::buffer_info memory = buffer.request(/*writable=*/true);
  const Serving serving{start, std::ssize(calls), max_wait, overload, bound, most_misses};
  MonotonicClock clock;
  std::int64_t last_size = 0, last_turn = 0;
  const auto call = [&](std::int64_t first, std::int64_t size) {
    const auto& turns = calls[size - 1];
    last_size = size;
    last_turn = first / size % std::ssize(turns);
    turns[last_turn]->run(1);
    if (device != nullptr) {
      device->drain();
    }
  };
  const auto after_call = [&] {
    check_signals();
    if (!after.is_none()) {
      after(last_size, last_turn);
    }
  };
  serve(
      clock, view_as_queue(memory), serving, [&](Nanoseconds time) { sleep_towards(clock, time); },
      call, after_call);
}

}  // namespace

void bind_timing(py::module_& module) {
  const auto local = py::module_local();
  py::class_<Work>(module, "Work", local)
      .def("run", &Work::run, py::arg("calls"))
      .def("release", &Work::release);
  py::class_<DeviceTimer>(module, "DeviceTimer", local);
  py::class_<Call, Work>(module, "Call", local)
      .def("feed", &Call::feed, py::arg("args"), py::arg("kwargs"))
      .def("keep_next_output", &Call::keep_next_output)
      .def("take_output", &Call::take_output);

  py::class_<Reference>(module, "Reference", local)
      .def(py::init<>())
      .def_property_readonly("name", &Reference::name)
      .def(
          "read",
          [](const Reference& reference, bool in_parallel) {
            return in_parallel ? reference.read(on_torch_threads)
                               : reference.read([](const Reference::Kernel& kernel) { kernel(); });
          },
          py::arg("in_parallel"));
  module.def("torch_thread_ids", &torch_thread_ids);

  using Steps = StepClock<MonotonicClock>;
  py::class_<Steps>(module, "StepClock", local)
      .def(py::init<>())
      .def("start", &Steps::start)
      .def("begin", &Steps::begin)
      .def("stop", &Steps::stop);

  py::class_<EventCounter>(module, "EventCounter", local)
      .def(py::init([](const std::string& event) {
             static const std::map<std::string, CountedEvent> events{
                 {"instructions", CountedEvent::kInstructions},
                 {"cycles", CountedEvent::kCycles},
                 {"page_faults", CountedEvent::kPageFaults}};
             return std::make_unique<EventCounter>(events.at(event));
           }),
           py::arg("event"))
      .def("read", &EventCounter::read);

  module.def(
      "python_call",
      [](py::object function) -> std::unique_ptr<Call> {
        return std::make_unique<PythonCall>(std::move(function));
      },
      py::arg("function"));
  module.def(
      "python_load",
      [](py::object loader) -> std::unique_ptr<Work> {
        return std::make_unique<PythonLoad>(std::move(loader));
      },
      py::arg("loader"));
  module.def("record", &record_into, py::arg("work"), py::arg("buffer"), py::arg("samples"),
             py::arg("calls") = 1, py::arg("budget_ns") = py::none(),
             py::arg("before") = py::none(), py::arg("device") = py::none());
  module.def("serve", &serve_queue, py::arg("calls"), py::arg("queue"), py::arg("start_ns"),
             py::arg("max_wait_ns"), py::arg("overload_ns"), py::arg("bound_ns"),
             py::arg("most_misses"), py::arg("after"), py::arg("device"));
  module.def("clock_granularity_ns", [] {
    MonotonicClock clock;
    return clock_granularity(clock);
  });
}

}  // namespace torchbench
