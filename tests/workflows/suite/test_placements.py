from torchbench_native.results.details.cases import Case
from torchbench_native.workflows.suite.placements import Resources, place_ranks
from torchbench_native.workflows.suite.tasks import Group, Task

# Four physical cores; CPUs n and n + 4 are one core's hyperthreads.
CORES = {cpu: str(cpu % 4) for cpu in range(8)}
GPUS = [("uuid-a", "0"), ("uuid-b", "1")]


def needs_a_host(placements, **settings):
    return placements.needs_a_host(Group([Task("", Case("m", "run", **settings), "", None)], ""))


def test_containers_on_one_kernel_share_its_cores():
    placements = place_ranks(
        [Resources("a", "one", CORES), Resources("b", "one", CORES), Resources("c", "two", CORES)]
    )
    assert [len(placements.shared[rank].cores) for rank in range(3)] == [4, 4, 8]
    assert list(placements.alone) == [0, 2]
    assert needs_a_host(placements, threads=5) and not needs_a_host(placements, threads=4)


def test_each_rank_sees_only_its_own_gpu():
    placements = place_ranks([Resources("h", "k", CORES, GPUS)] * 2)
    assert [each.variables for each in placements.shared.values()] == [
        {"CUDA_VISIBLE_DEVICES": "0"},
        {"CUDA_VISIBLE_DEVICES": "1"},
    ]
    assert needs_a_host(placements, device="cuda:1") and not needs_a_host(placements, device="cuda")


def test_ranks_take_turns_on_a_gpu_that_they_share():
    placements = place_ranks([Resources("h", "k", CORES, GPUS[:1])] * 2)
    assert needs_a_host(placements, device="cuda") and needs_a_host(placements)
    assert not needs_a_host(placements, device="cpu")
