import pytest

from torchbench_native import UsageError
from torchbench_native.processes.placement import share_cores, share_out

# Four physical cores; CPUs n and n + 4 are one core's hyperthreads.
CORES = {cpu: str(cpu % 4) for cpu in range(8)}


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
    with pytest.raises(UsageError, match="9 ranks cannot each have their own core, with only 8"):
        share_cores([CORES] * 9, "rank")
