// A driver for the real nvidia-ml-py to talk to. The tests set its variables.

#include <cstring>

struct Process {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance, compute_instance;
};
using Device = void*;
constexpr int kNotSupported = 3, kNotFound = 6, kInsufficientSize = 7;

extern "C" {

unsigned long long reasons = 0;
unsigned sm_clock = 1980, process_count = 0, pids[8];

int nvmlInitWithFlags(unsigned) {
  return 0;
}
int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::strncpy(text, "580.1", size);
  return 0;
}
int nvmlDeviceGetHandleByUUID(const char* uuid, Device* device) {
  *device = &reasons;
  return std::strcmp(uuid, "GPU-1234") == 0 ? 0 : kNotFound;
}
int nvmlDeviceGetMaxClockInfo(Device, int kind, unsigned* mhz) {
  *mhz = 1980;
  return kind == 1 ? 0 : kNotSupported;
}
int nvmlDeviceGetClockInfo(Device, int kind, unsigned* mhz) {
  *mhz = sm_clock;
  return kind == 1 ? 0 : kNotSupported;
}
int nvmlDeviceGetEnforcedPowerLimit(Device, unsigned* milliwatts) {
  *milliwatts = 700'000;
  return 0;
}
int nvmlDeviceGetCurrentClocksEventReasons(Device, unsigned long long* bits) {
  *bits = reasons;
  return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Device, unsigned* count, Process* found) {
  const unsigned room = *count;
  *count = process_count;
  if (room < process_count) {
    return kInsufficientSize;
  }
  for (unsigned index = 0; index < process_count; ++index) {
    found[index] = {pids[index], 0, 0, 0};
  }
  return 0;
}
}
