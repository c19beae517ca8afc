"""A metric that follows from the samples: the energy of a call, on a machine that draws 10 W."""

from torchbench_native.results.metrics import METRICS, Metric, Unit


def _joules(benchmark):
    return 10 / rate if (rate := benchmark.metrics.get("calls_per_second")) else None


def declare():
    unit = Unit("J", lambda joules: f"{joules:.3f} J")
    METRICS["toy_joules"] = Metric("toy energy", unit, "at 10 W", listed=True, derive=_joules)
