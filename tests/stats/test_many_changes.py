import random

from torchbench_native.stats.many_changes import changed


def layers(seed, factors):
    """Eight rounds on a machine whose speed swings threefold, so that the ranges overlap."""
    chance = random.Random(seed)
    speeds = [chance.uniform(1e5, 3e5) for _ in range(8)]

    def noisy(ns):
        return ns * chance.lognormvariate(0, 0.06)

    return {
        str(index): [(noisy(ns), noisy(factor * ns)) for ns in speeds]
        for index, factor in enumerate(factors)
    }


def test_a_doubled_layer_is_found_among_many():
    found = [changed(layers(seed, [2] + [1] * 99), 0.1) for seed in range(40)]
    assert sum("0" in each for each in found) >= 36
    assert sum(bool(each - {"0"}) for each in found) <= 2


def test_a_change_within_the_margin_does_not_count():
    assert changed({"small": [(100, 109)] * 8, "large": [(100, 111)] * 8}, 0.1) == {"large"}
