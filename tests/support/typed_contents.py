"""Holds a result's dictionaries to the types that results/contents.py declares."""

import msgspec

from torchbench_native.results import contents, metrics


def assert_declared(document):
    """Converting drops an undeclared key, and refuses a value of another type."""
    found = [(document["environment"], contents.Environment)]
    for each in document["benchmarks"]:
        found.append((each["model"], contents.ModelFacts))
        found.append((each.get("settings", {}), contents.Settings))
        found.append((each.get("metrics", {}), metrics.Metrics))
        found += [(s.get("observer", {}), contents.ObserverFields) for s in each["series"]]
    for each in document["comparisons"]:
        found.append((each["output_difference"] or {}, contents.OutputDifference))
    for value, kind in found:
        assert msgspec.convert(value, kind) == value
