import pytest

from torchbench_native import UsageError
from torchbench_native.measure.placement import share_cores, share_out
from torchbench_native.measure.suites.seats import Offer, seat
from torchbench_native.measure.suites.tasks import Group, Task
from torchbench_native.results.cases import Case

# Four physical cores; CPUs n and n + 4 are one core's hyperthreads.
CORES = {cpu: str(cpu % 4) for cpu in range(8)}
GPUS = [("uuid-a", "0"), ("uuid-b", "1")]


def needs_a_host(seating, **settings):
    return seating.needs_a_host(Group([Task("", Case("m", "run", **settings), "", None)], ""))


@pytest.mark.parametrize(
    ("allowed", "shares"),
    [
        (["abcd", "abcd"], ["ab", "cd"]),
        (["abcde", "abcde"], ["ab", "cd"]),
        (["ab", "cd"], ["ab", "cd"]),
        (["ab", "b"], ["a", "b"]),
        (["a", "a"], ["a", ""]),
    ],
)
def test_nothing_is_given_twice(allowed, shares):
    assert ["".join(each) for each in share_out(allowed)] == shares


def test_hyperthreads_stay_together_while_they_can():
    assert share_cores([CORES] * 2, "rank") == ([[0, 1, 4, 5], [2, 3, 6, 7]], [])
    cores, (notice,) = share_cores([CORES] * 8, "rank")
    assert (cores, notice.code) == ([[cpu] for cpu in range(8)], "shared_cores")
    with pytest.raises(UsageError, match="9 ranks cannot each have their own of 8 cores"):
        share_cores([CORES] * 9, "rank")


def test_containers_on_one_kernel_share_its_cores():
    seating = seat([Offer("a", "one", CORES), Offer("b", "one", CORES), Offer("c", "two", CORES)])
    assert [len(seating.shared[rank].cores) for rank in range(3)] == [4, 4, 8]
    assert list(seating.alone) == [0, 2]
    assert needs_a_host(seating, threads=5) and not needs_a_host(seating, threads=4)


def test_each_rank_sees_only_its_own_gpu():
    seating = seat([Offer("h", "k", CORES, GPUS)] * 2)
    assert [each.variables for each in seating.shared.values()] == [
        {"CUDA_VISIBLE_DEVICES": "0"},
        {"CUDA_VISIBLE_DEVICES": "1"},
    ]
    assert needs_a_host(seating, device="cuda:1") and not needs_a_host(seating, device="cuda")


def test_ranks_take_turns_on_a_gpu_that_they_share():
    seating = seat([Offer("h", "k", CORES, GPUS[:1])] * 2)
    assert needs_a_host(seating, device="cuda") and needs_a_host(seating)
    assert not needs_a_host(seating, device="cpu")
