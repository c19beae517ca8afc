// Drives the real EventTimer through torch's device interface, with a simulated accelerator behind.

#include "runtime/event_timer.h"

#include <algorithm>
#include <map>

#include "check.h"
#include "fakes.h"

using torchbench::Nanoseconds;

namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;
FakeClock host;
c10::StreamId current_stream = 0;
std::map<c10::StreamId, Nanoseconds> busy_until;
Nanoseconds second_device_busy_until = 0;
bool has_failed = false;
int destroyed = 0;

void launch(c10::StreamId stream, Nanoseconds duration) {
  busy_until[stream] = std::max(busy_until[stream], host.time) + duration;
}

// Like CUDA: an event is stamped when its stream reaches it, and cannot be read before then.
struct Accelerator final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::Device exchangeDevice(c10::Device device) const override { return device; }
  c10::Device getDevice() const override { return {kType, 0}; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, current_stream);
  }
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex,
              c10::EventFlag flag) const override {
    TORCH_CHECK(flag == c10::EventFlag::BACKEND_DEFAULT, "timing is off for this event");
    if (*event == nullptr) {
      *event = new Nanoseconds;
    }
    *static_cast<Nanoseconds*>(*event) = std::max(busy_until[stream.id()], host.time);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    destroyed += event != nullptr;
    delete static_cast<Nanoseconds*>(event);
  }
  bool queryEvent(void* event) const override {
    TORCH_CHECK(!has_failed, "device-side assert triggered");
    return *static_cast<Nanoseconds*>(event) <= host.time;
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    if (index == 1) {
      host.time = std::max(host.time, second_device_busy_until);
      return;
    }
    for (const auto& [stream, end] : busy_until) {
      host.time = std::max(host.time, end);
    }
  }
  double elapsedTime(void* start, void* stop, c10::DeviceIndex) const override {
    TORCH_CHECK(queryEvent(stop), "the device has not reached this event");
    const auto gap = *static_cast<Nanoseconds*>(stop) - *static_cast<Nanoseconds*>(start);
    return static_cast<double>(gap) / 1e6;
  }
};

template <class Hook>
torchbench::Sample measure(std::function<void()> call, Hook before, std::vector<int> others = {}) {
  FakeWork work;
  work.on_call = std::move(call);
  SampleBuffer buffer;
  torchbench::EventTimer timer{c10::Device(kType), std::move(others)};
  torchbench::record(host, work, torchbench::Plan{2}, buffer.recording(), &timer, before);
  return buffer.samples[1];
}

void kernel_of_5000_launched_in_10() {
  host.time += 10;
  launch(current_stream, 5000);
}

void the_sample_waits_for_the_kernel() {
  const auto sample = measure(kernel_of_5000_launched_in_10, [] {});
  CHECK_EQUAL(sample.host, 10);
  CHECK_EQUAL(sample.device, 5010);
  CHECK_EQUAL(sample.elapsed, 5010);
}

void earlier_work_is_not_billed() {
  const auto sample = measure(kernel_of_5000_launched_in_10, [] { launch(0, 900'000); });
  CHECK_EQUAL(sample.elapsed, 5010);
  CHECK_EQUAL(sample.device, 5010);
}

void events_follow_the_current_stream() {
  current_stream = 7;
  CHECK_EQUAL(measure(kernel_of_5000_launched_in_10, [] {}).device, 5010);
  current_stream = 0;
}

void work_on_a_side_stream_is_waited_for() {
  const auto sample = measure([] { launch(3, 8000); }, [] {});
  CHECK_EQUAL(sample.elapsed, 8000);
  CHECK_EQUAL(sample.device, 0);
}

void a_model_on_two_devices_is_waited_for() {
  const auto call = [] { second_device_busy_until = host.time + 6000; };
  CHECK_EQUAL(measure(call, [] {}, {1}).elapsed, 6000);
}

void a_kernel_is_billed_to_the_row_that_launched_it() {
  launch(0, 900'000);
  torchbench::Ledger ledger(std::make_unique<torchbench::EventStamps>(c10::Device(kType)), 100);
  for (int call = 0; call < 2; ++call) {
    ledger.open(host, 3);
    kernel_of_5000_launched_in_10();
    ledger.bill(1, host.now());
    host.time += 30;
    launch(0, 700);
    ledger.bill(2, host.now());
    ledger.close();
    CHECK_EQUAL(ledger.host().back()[1], 10);
    CHECK_EQUAL(ledger.host().back()[2], 30);
    CHECK_EQUAL(ledger.device().back()[1], 5010);
    CHECK_EQUAL(ledger.device().back()[2], 700);
  }
}

void events_are_not_destroyed_on_a_device_that_has_failed() {
  for (const bool fails : {false, true}) {
    destroyed = 0;
    {
      torchbench::EventTimer timer{c10::Device(kType)};
      torchbench::EventStamps stamps{c10::Device(kType)};
      timer.mark_start();
      stamps.stamp();
      has_failed = fails;
    }
    CHECK_EQUAL(destroyed, fails ? 0 : 2);
  }
  has_failed = false;
}

}  // namespace

int main() {
  static const Accelerator accelerator;
  const c10::impl::DeviceGuardImplRegistrar registration(kType, &accelerator);
  the_sample_waits_for_the_kernel();
  earlier_work_is_not_billed();
  events_follow_the_current_stream();
  work_on_a_side_stream_is_waited_for();
  a_model_on_two_devices_is_waited_for();
  a_kernel_is_billed_to_the_row_that_launched_it();
  events_are_not_destroyed_on_a_device_that_has_failed();
  return failures == 0 ? 0 : 1;
}
