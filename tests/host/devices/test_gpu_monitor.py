"""The real nvidia-ml-py, with a simulated driver behind it."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

from torchbench_native._native import toolchain
from torchbench_native.host.devices import gpu_monitor
from torchbench_native.host.devices.gpu_monitor import GpuMonitor


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = Path(__file__).parents[2] / "cpp/simulated_nvml.cpp"
    path = tmp_path_factory.mktemp("nvml") / "nvml.so"
    subprocess.run([toolchain.compiler(), "-shared", "-fPIC", source, "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture
def watched(library, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(gpu_monitor, "_PAUSE_SECONDS", 0)

    def watch(readings=((0, 1980),), pids=(4_000_001,)):
        monitor = GpuMonitor("1234")
        ctypes.c_uint.in_dll(library, "process_count").value = len(pids)
        (ctypes.c_uint * 8).in_dll(library, "pids")[: len(pids)] = pids
        for reasons, clock in readings:
            ctypes.c_ulonglong.in_dll(library, "reasons").value = reasons
            ctypes.c_uint.in_dll(library, "sm_clock").value = clock
            monitor.read()
        return monitor

    return watch


def test_the_conditions_that_the_driver_tells(watched):
    monitor = watched([(pynvml.nvmlClocksEventReasonGpuIdle, clock) for clock in (345, 1700, 1980)])
    limits = {"max_sm_clock_mhz": 1980, "power_limit_watts": 700}
    assert monitor.settings() == {"driver": "580.1", "other_device_processes": 0, **limits}
    assert monitor.metrics() == {"sm_clock_mhz": 1700, "lowest_sm_clock_mhz": 345}
    assert monitor.notices("it") == []


@pytest.mark.parametrize(
    ("bit", "cause"),
    [
        (pynvml.nvmlClocksEventReasonSwPowerCap, "power limit"),
        (pynvml.nvmlClocksEventReasonSwThermalSlowdown, "temperature"),
        (pynvml.nvmlClocksEventReasonHwThermalSlowdown, "temperature"),
        (pynvml.nvmlClocksEventReasonHwSlowdown, "hardware slowdown"),
    ],
)
def test_throttling(watched, bit, cause):
    (notice,) = watched([(0, 1980), (bit, 1400)]).notices("it")
    assert notice.code == "gpu_throttled" and cause in notice.message
    assert watched([(bit, 1400), *[(0, 1980)] * 19]).notices("it") == []


def test_only_a_stranger_counts_as_sharing(watched):
    def others(*pids):
        return watched(pids=pids).settings()["other_device_processes"]

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as own_child:
        assert others(os.getpid(), own_child.pid) == 0
    assert others(os.getpid(), 1) == 1
    # As in a container, where the numbers are the host's.
    assert (others(4_000_001), others(4_000_001, 4_000_002)) == (0, 1)
    assert [each.code for each in watched(pids=(os.getpid(), 1)).notices("it")] == ["gpu_shared"]


def test_a_question_that_the_driver_refuses_is_no_clean_run(watched, monkeypatch):
    (notice,) = watched(pids=()).notices("it")  # it does not list even this process
    assert notice.code == "gpu_unwatched" and "GPU was shared is not known" in notice.message

    def refuse(_handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", refuse)
    assert "GPU throttled is not known" in watched().notices("it")[0].message


def test_it_says_when_it_cannot_watch(watched, monkeypatch):
    unknown = GpuMonitor("5678")
    monkeypatch.setitem(sys.modules, "pynvml", None)
    for monitor, advice in ((unknown, "nvidia-smi"), (GpuMonitor("1234"), "nvidia-ml-py")):
        monitor.read()
        assert monitor.settings() == {} and advice in monitor.notices("it")[0].advice
