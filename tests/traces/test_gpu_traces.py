"""Made-up GPU traces whose answers follow from their times, and real ones if they are at hand."""

import gzip
import json
import os
from pathlib import Path

import pytest
from made_traces import Trace

from torchbench_native import UsageError, compare, read

SHAPES = {"Input Dims": [[100, 200], [200, 300]]}


def training_step(gemm="gemm", gemm_us=300):
    trace = Trace().step(0, 1000).module("Net_0", 5, 40).module("Linear_0", 8, 20)
    trace.launch("aten::mm", 10, gemm, 20, gemm_us, **SHAPES, **{"Sequence number": 4})
    node = "autograd::engine::evaluate_function: MmBackward0"
    trace.add("cpu_op", node, 50, 20, **{"Sequence number": 4})
    trace.launch("aten::mm", 55, gemm, 420, 200)
    trace.launch("c10d::allreduce_", 80, "ncclKernel_AllReduce", 520, 250, stream=8)
    copy = "Memcpy HtoD (Pageable -> Device)"
    return trace.launch("aten::copy_", 90, copy, 750, 100, "gpu_memcpy", 9)


def microseconds(benchmark):
    return {each.phase: each.samples[0] / 1e3 for each in benchmark.series}


def test_a_step_splits_into_parts_that_add_up(tmp_path):
    found = read(training_step().save(tmp_path / "t.json")).benchmarks[0]
    parts = {"step": 1000, "compute": 500, "communication": 150, "copies": 80, "idle": 270}
    assert microseconds(found) == parts
    keys = ("device_span_ns", "device_busy_ns", "exposed_communication_ns")
    assert [found.metrics[key] for key in keys] == [830e3, 730e3, 150e3]
    shares = {each.code: each.share for each in found.findings}
    assert (shares["exposed_communication"], shares["host_to_device_copy"]) == (0.15, 0.1)


def test_backward_time_goes_to_the_forward_layer(tmp_path):
    result = read(training_step().save(tmp_path / "t.json"))
    linear = next(row for row in result.layers() if row.path == "Net_0.Linear_0")
    assert (linear.device_self_ns, linear.backward_self_ns) == (500e3, 200e3)
    assert linear.macs == 100 * 200 * 300


def test_kernels_go_to_the_outermost_operator_or_stand_alone(tmp_path):
    trace = Trace().step(0, 100).add("cpu_op", "aten::linear", 8, 20)
    trace.launch("aten::addmm", 12, "gemm", 30, 60)
    trace.add("cuda_runtime", "cudaGraphLaunch", 40, 2, correlation=9)
    trace.add("kernel", "replayed", 90, 20, 7, correlation=9)
    found = read(trace.save(tmp_path / "t.json")).benchmarks[0]
    assert [(e.path, e.share) for e in found.operators] == [
        ("aten::linear", 0.75),
        ("replayed", 0.25),
    ]


def launch_bound():
    trace = Trace().step(0, 2000)
    for at in range(0, 2000, 20):
        trace.launch("aten::add", at, "add", at + 5, 2)
    return trace


def waiting_for_data():
    trace = Trace().step(0, 10_000)
    trace.add("user_annotation", "enumerate(DataLoader)#_SingleProcess", 0, 8000)
    return trace.launch("aten::mm", 8000, "gemm", 8010, 1990)


def synchronising():
    trace = Trace().step(0, 1000).launch("aten::mm", 0, "gemm", 10, 490)
    trace.add("cpu_op", "aten::item", 10, 495).add("cuda_runtime", "cudaStreamSynchronize", 12, 490)
    return trace.launch("aten::mm", 590, "gemm", 600, 400)


def slow_python():
    trace = Trace().step(0, 10_000).add("python_function", "train.py(12): score", 10, 9000)
    return trace.launch("aten::mm", 9100, "gemm", 9110, 890)


def float32():
    return Trace().step(0, 1000).launch("aten::mm", 0, "ampere_sgemm_128x64_nn", 10, 990)


@pytest.mark.parametrize(
    ("make", "code", "share", "limit"),
    [
        (launch_bound, "launch_bound", 0.9, "kernel launches"),
        (waiting_for_data, "data_wait", 0.8, "its data loader"),
        (synchronising, "device_sync", 0.49, "computation"),
        (slow_python, "slow_host_code", 0.91, "slow code on the host"),
        (float32, "float32_products", 0.99, "computation"),
    ],
)
def test_the_first_finding_and_the_limit(cli, tmp_path, make, code, share, limit):
    path = make().save(tmp_path / "t.json")
    first = cli("report", path, "--format=json").json["benchmarks"][0]["findings"][0]
    assert (first["code"], first["share"]) == (code, pytest.approx(share, abs=0.011))
    assert f"is limited by {limit}" in cli("report", path).out


def test_a_gap_names_the_users_function(tmp_path):
    gap = read(slow_python().save(tmp_path / "t.json")).benchmarks[0].trace.gaps[0]
    assert (gap.ns, gap.host, gap.file, gap.line) == (9110e3, "Python, in score()", "train.py", 12)


def test_a_kernel_queued_behind_unrecorded_work_is_no_wait_for_the_host(tmp_path):
    found = read(Trace().launch("aten::mm", 0, "gemm", 8000, 1000).save(tmp_path / "t.json"))
    assert microseconds(found.benchmarks[0])["idle"] == 0 and not found.benchmarks[0].findings


def test_the_straggler_is_the_rank_that_waits_least(cli, tmp_path):
    for rank, work in enumerate((300, 700, 300)):
        trace = Trace(rank).step(0, 1000).launch("aten::mm", 0, "gemm", 10, work)
        trace.launch("c10d::allreduce_", 10, "ncclKernel", 10 + work, 900 - work)
        trace.save(tmp_path / f"{'abc'[rank]}.json")
    ranks = read(tmp_path).benchmarks
    assert [each.metrics["transfer_ns"] for each in ranks] == [200e3] * 3
    assert [each.metrics["collective_wait_ns"] for each in ranks] == [400e3, 0, 400e3]
    assert "The straggler is rank 1." in cli("report", tmp_path).out


def test_collectives_are_matched_within_their_process_groups(tmp_path):
    for rank, length in enumerate((100, 100, 800, 800)):
        trace = Trace(rank).step(0, 1000).launch("c10d::allreduce_", 10, "ncclKernel", 20, length)
        trace.events[-1]["args"]["Process Group Ranks"] = "[0, 1]" if rank < 2 else "[2, 3]"
        trace.save(tmp_path / f"{rank}.json")
    assert [each.metrics["collective_wait_ns"] for each in read(tmp_path).benchmarks] == [0] * 4


def test_changes_add_up_across_gpus_with_other_kernel_names(tmp_path):
    before = training_step().save(tmp_path / "a.json")
    after = training_step("Cijk_Alik", 390).save(tmp_path / "b.json")
    found = compare(before, after).comparisons[0]
    assert [(e.path, e.difference_ns) for e in found.layers if e.difference_ns] == [
        ("Net_0.Linear_0: aten::mm", 90e3),
        ("(device idle)", -90e3),
    ]
    assert found.verdict == "inconclusive" and "torchbench-native compare" in found.advice


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"kernel"', '"Kernel"').replace("cpu_op", "Operator").encode(),
        lambda text: text.replace('"correlation"', '"GB/s": inf, "correlation"').encode(),
    ],
)
def test_any_way_of_saving_gives_the_same_answer(tmp_path, saved):
    (tmp_path / "other").write_bytes(saved(training_step().text()))
    clean = read(training_step().save(tmp_path / "t.json"))
    assert microseconds(read(tmp_path / "other").benchmarks[0]) == microseconds(clean.benchmarks[0])


@pytest.mark.parametrize("descending", [False, True])
def test_the_order_of_keys_does_not_matter(tmp_path, descending):
    def ordered(pairs):
        return dict(sorted(pairs, reverse=descending))

    text = json.dumps(json.loads(training_step().text(), object_pairs_hook=ordered))
    (tmp_path / "other.json").write_text(text)
    clean, other = read(training_step().save(tmp_path / "t.json")), read(tmp_path / "other.json")
    assert microseconds(other.benchmarks[0]) == microseconds(clean.benchmarks[0])
    assert not other.benchmarks[0].trace.is_cut_off


def test_a_cut_off_file_gives_its_rows_but_no_diagnosis(cli, tmp_path):
    text = training_step().text()
    (path := tmp_path / "t.json").write_text(text[: text.index("ncclKernel")])
    result = read(path)
    assert result.benchmarks[0].operators[0].device_total_ns == 500e3
    assert result.notices[0].code == "cut_off_trace" and not result.benchmarks[0].findings
    assert "limited by" not in cli("report", path).out


def test_another_tools_trace_is_told_apart(tmp_path):
    (tmp_path / "t.json").write_text('[{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 2}]')
    with pytest.raises(UsageError, match="not one that torch"):
        read(tmp_path / "t.json")


def test_the_page_stays_small(cli, tmp_path):
    trace = Trace().step(0, 200_000)
    for at in range(0, 200_000, 20):
        trace.launch("aten::add", at, "add", at + 5, 2)
    assert not cli("report", trace.save(tmp_path / "t.json"), "-o", tmp_path / "t.html").status
    page = (tmp_path / "t.html").read_text()
    assert "A typical step" in page and len(page) < 200_000


# Span and busy time in milliseconds, as TraceLens and Holistic Trace Analysis give them for their
# own test data.
@pytest.mark.parametrize(
    ("name", "span", "busy"),
    [
        ("bert-small-h100", 3.9078, 0.3094),
        ("bert-small-mi300", 3.4960, 0.3907),
        ("decode-in-a-graph", 10.7432, 10.7177),
        ("device-only-mi210", 5.9795, 5.3434),
        ("ddp-128-ranks/rank-0", 1222.847, 547.656),
        ("ddp-training-a100", 464.594, 388.587),
    ],
)
def test_real_traces_give_the_published_figures(name, span, busy):
    folder = os.environ.get("TORCHBENCH_GPU_TRACES", "").split(os.pathsep)[0]
    if not (path := Path(folder, f"{name}.json.gz")).exists():
        pytest.skip("TORCHBENCH_GPU_TRACES names no folder with this trace")
    metrics = read(path).benchmarks[0].metrics
    found = metrics["device_span_ns"] / 1e6, metrics["device_busy_ns"] / 1e6
    assert found == pytest.approx((span, busy), rel=1e-3)
