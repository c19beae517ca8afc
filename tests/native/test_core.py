import os
import signal
import threading

import pytest
import torch

from torchbench_native._native import core
from torchbench_native._native.sample_buffer import BUFFER_BYTES, BUFFER_SAMPLES, read_samples


def test_arguments_and_counts_reach_the_callable():
    seen, buffer = [], bytearray(BUFFER_BYTES)
    call = core.python_call(lambda *args, **kwargs: seen.append((args, kwargs)))
    call.feed((1, 2), {"k": 3})
    core.record(call, buffer, 4, 5)
    assert seen == [((1, 2), {"k": 3})] * 20
    assert len(read_samples(buffer)["elapsed"]) == 4


def test_a_short_buffer_is_refused():
    with pytest.raises(ValueError, match="too small"):
        core.record(core.python_call(int), bytearray(BUFFER_BYTES), BUFFER_SAMPLES + 1)


def test_the_gil_is_free_and_ctrl_c_is_heard_between_native_samples(model_file):
    """The thread can see a sample finish, and send the signal, only if the GIL is released."""
    buffer = bytearray(8 + 40 * 100_000)

    def interrupt():
        while buffer[0] == 0:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    work = core.native_load(os.fsencode(model_file("traced.pt")), "jit", None)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        core.record(work, buffer, 100_000)
    assert 0 < len(read_samples(buffer)["elapsed"]) < 100_000


def test_event_counter_counts_the_pages_that_we_touch():
    counter = core.EventCounter("page_faults")
    if counter.read() is None:
        pytest.skip("the kernel offers no perf events")
    import mmap

    with mmap.mmap(-1, 1000 * mmap.PAGESIZE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        before = counter.read()
        memory[:: mmap.PAGESIZE] = bytes(1000)
        assert 1000 <= counter.read() - before < 1100


def test_the_native_forward_computes_what_torch_does(model_file):
    import zoo

    for name, runtime in [
        ("traced.pt", "jit"),
        ("lite.ptl", "lite"),
        ("lite.ptl", "jit"),
        ("flat.ff", "lite"),
        ("flat.ff", "jit"),
    ]:
        path = os.fsencode(model_file(name))
        call = core.open_runner(path, runtime, None, name == "flat.ff").calls()
        call.feed((zoo.example(),), {})
        call.keep_next_output()
        call.run(1)
        torch.testing.assert_close(call.take_output(), zoo.net()(zoo.example()))
