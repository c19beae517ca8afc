"""The reference workload's threads, and page faults, with real models."""

import hashlib
import mmap
import os
import threading

import pytest
import torch

import torchbench_native as tb
from torchbench_native import system
from torchbench_native._native import core


def reference_beside(function, threads):
    result = tb.benchmark(function, threads=threads, max_time=1)
    return result.benchmarks[0].reference.threads


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_a_parallel_region_reaches_each_of_torchs_threads(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        ids = core.torch_thread_ids()
    finally:
        torch.set_num_threads(before)
    assert len(set(ids)) == threads and threading.get_native_id() in ids
    assert set(ids) <= set(system.cpu_ns_by_thread())


def test_the_reference_uses_torchs_threads_only_if_the_model_does():
    matrix, block = torch.rand(1200, 1200), bytes(4 << 20)

    def on_its_own_thread():
        thread = threading.Thread(target=hashlib.sha256, args=(block,))
        thread.start()
        thread.join()

    assert reference_beside(lambda: matrix @ matrix, threads=2) == 2
    assert reference_beside(lambda: matrix @ matrix, threads=1) == 1
    assert reference_beside(on_its_own_thread, threads=2) == 1


def test_page_faults_are_counted_for_each_call():
    pages = iter([300, 300, 100, 500, 200])

    def touch():
        with mmap.mmap(-1, next(pages) * mmap.PAGESIZE) as memory:
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            for at in range(0, len(memory), mmap.PAGESIZE):
                memory[at] = 1

    (counts,) = tb.benchmark(touch, warmup=2, iterations=3).benchmarks[0].metrics["page_faults"]
    assert counts == pytest.approx([100, 500, 200], abs=20)


def test_forked_processes_do_not_share_one_heap_layout(cli, tmp_path):
    (tmp_path / "model.py").write_text(
        "import os, torch\n"
        "def build():\n"
        "    held = [torch.empty(2000) for _ in range(50)]\n"
        f"    with open({os.fspath(tmp_path / 'places')!r}, 'a') as file:\n"
        "        print([each.data_ptr() for each in held], file=file)\n"
        "    return lambda: None\n"
    )
    cli("run", f"{tmp_path}/model.py:build", "--processes", "6", "--iter", "6")
    assert len(set((tmp_path / "places").read_text().splitlines())) == 6
