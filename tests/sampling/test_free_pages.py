"""Interleaving on a virtual machine that takes back the pages of a model while it waits."""

import mmap

import pytest
from simulation import SimulatedMachine, constant

from torchbench_native import system
from torchbench_native.options import StoppingOptions
from torchbench_native.workflows.compare.interleaved import Interleaving

MS, GB = 1e6, 1 << 30


@pytest.fixture
def compare(monkeypatch):
    """Compares a model that faults with one that does not. Also returns the sizes touched."""

    def run(faults, available=64 * GB):
        touched, host = [], {"has_the_pages": False}

        def touch(size):
            touched.append(size)
            host["has_the_pages"] = size < faults * mmap.PAGESIZE

        def faulting(*_):
            was_idle, host["has_the_pages"] = host["has_the_pages"], False
            return (1000 if was_idle else 600) * MS

        def steady(*_):
            host["has_the_pages"] = True
            return 300 * MS

        monkeypatch.setattr(system, "touch_free_memory", touch)
        monkeypatch.setattr(system, "available_bytes", lambda: available)
        machine = SimulatedMachine(faulting, steady, constant(300 * MS), noise=0.005)
        machine.page_faults = lambda handle: faults if handle == 0 else 0
        return Interleaving(machine, StoppingOptions()).measure().comparisons[0].ratio, touched

    return run


def test_the_ratio_is_that_of_each_model_in_a_loop_of_its_own(compare):
    ratio, touched = compare(150_000)
    assert ratio == pytest.approx(300 / 600, rel=0.02)
    assert set(touched) == {150_000 * mmap.PAGESIZE}


def test_nothing_is_touched_for_a_model_with_few_faults(compare):
    assert compare(9_200)[1] == []


@pytest.mark.parametrize(
    ("available", "sizes"), [(64 * GB, {2 * GB}), (GB, {GB // 4}), (-GB, set())]
)
def test_the_memory_that_is_touched_is_limited(compare, available, sizes):
    assert set(compare(5_000_000, available)[1]) == sizes


def test_touched_memory_is_resident_only_meanwhile():
    size, before = 256 << 20, system.status_bytes("VmRSS")
    if not system.reset_peak_memory():
        pytest.skip("This kernel cannot reset the peak.")
    system.touch_free_memory(size)
    assert system.status_bytes("VmHWM") - before == pytest.approx(size, rel=0.1)
    assert system.status_bytes("VmRSS") - before < size / 10
