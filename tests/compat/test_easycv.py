import re
import time
from types import SimpleNamespace

import pytest
import torch

from torchbench_native import benchmark_torch_function, profile_time, time_synchronized


def test_profile_time_prints_even_when_the_body_raises(capsys):
    with pytest.raises(KeyError), profile_time("train", "step"):
        raise KeyError
    with profile_time("train", "off", enabled=False):
        pass
    assert re.fullmatch(
        r"train step cpu_time \d+\.\d\d ms( gpu_time .*)?\n", capsys.readouterr().out
    )


def test_profile_time_records_on_both_streams_of_a_fake_device(capsys, monkeypatch):
    class Event:
        def __init__(self, device, enable_timing):
            assert enable_timing
            self.reached = False

        def record(self, stream):
            self.at = stream.ms

        def synchronize(self):
            self.reached = True

        def elapsed_time(self, end):
            assert self.reached and end.reached
            return end.at - self.at

    monkeypatch.setattr(torch, "Event", Event)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    first, second = (SimpleNamespace(device="fake", ms=ms) for ms in (1, 5.56))
    with profile_time("a", "b", stream=first, end_stream=second):
        pass
    assert capsys.readouterr().out.endswith(f" ms gpu_time 4.56 ms stream {first}\n")


def test_benchmark_torch_function_gives_seconds_per_call():
    calls = []
    began = time.monotonic()
    seconds = benchmark_torch_function(4, lambda s: calls.append(time.sleep(s)), 0.01)
    assert len(calls) == 5
    assert 0.009 <= seconds <= (time.monotonic() - began) / 4  # bounds that hold at any speed


def test_time_synchronized_is_the_wall_clock():
    assert time.time() <= time_synchronized() <= time.time()
