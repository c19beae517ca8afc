import pytest

from torchbench_native.stats.intervals import tied


@pytest.mark.parametrize(
    ("other", "expected"),
    [((3, 4), True), ((4, 5), True), ((0, 9), True), ((4.1, 5), False), (None, True)],
)
def test_intervals_are_tied_unless_they_lie_apart(other, expected):
    assert tied((2, 4), other) == tied(other, (2, 4)) == expected
