"""Summarises the traces that torch.profiler wrote.

The profiler's key_averages() is not used, because it first builds an object for every Python frame,
which takes longer than the tracing itself.
"""

import bisect
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from torchbench_native.results.layers.tables import Tables
from torchbench_native.results.metrics import Metrics

Event = dict[str, Any]
# The ranges of a step, and the series that each becomes. A module's range is named by its path.
DATA, PREPROCESS, FORWARD, BACKWARD = "[data loading]", "[preprocessing]", "[forward]", "[backward]"
_PHASES = {DATA: "data", PREPROCESS: "preprocess", FORWARD: "traced_forward"}
_PHASES[BACKWARD] = "traced_backward"
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")


def _end(event: Event) -> Any:
    return event["ts"] + event["dur"]


@dataclass
class _Sums:
    """Totals over the steps of all trace files."""

    samples: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    operators: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    peaks: Counter[str] = field(default_factory=Counter)
    allocated: int = 0

    def add(self, events: Sequence[Event]) -> None:
        by_kind = defaultdict(list)
        for event in events:
            by_kind["memory" if event.get("name") == "[memory]" else event.get("cat")].append(event)
        for event in sorted(by_kind["user_annotation"], key=lambda each: each["ts"]):
            step = event["name"].startswith("ProfilerStep#")
            if phase := "step" if step else _PHASES.get(event["name"]):
                self.samples[phase].append(round(1e3 * event["dur"]))
        outermost, owners = self._add_operators(by_kind["cpu_op"])
        for event in (event for kind in _ON_DEVICE for event in by_kind[kind]):
            # Triton and CUDA graph kernels are not launched by an operator, so each gets its own
            # row.
            owner = owners.get(event["args"].get("External id"))
            sums = self.operators[owner or event["name"]]
            sums.update(device=round(1e3 * event["dur"]), calls=owner is None)
        self._add_memory(by_kind["memory"], outermost)

    def _add_operators(
        self, events: Iterable[Event]
    ) -> tuple[dict[Any, list[Event]], dict[Any, str]]:
        """Returns each thread's outermost operators, and every operator's outermost ancestor."""
        outermost: dict[Any, list[Event]] = defaultdict(list)
        owners = {}
        operators = (each for each in events if "::" in each["name"] and " " not in each["name"])
        for event in sorted(operators, key=lambda each: (each["ts"], -each["dur"])):
            earlier = outermost[event["tid"]]
            if not earlier or event["ts"] >= _end(earlier[-1]):
                earlier.append(event)
                self.operators[event["name"]].update(calls=1, host=round(1e3 * event["dur"]))
            owners[event["args"].get("External id", -1)] = earlier[-1]["name"]
        return outermost, owners

    def _add_memory(self, events: Iterable[Event], outermost: dict[Any, list[Event]]) -> None:
        held: Counter[str] = Counter()
        for event in sorted(events, key=lambda each: each["ts"]):
            change = event["args"]["Bytes"]
            place = "peak_device_bytes" if event["args"]["Device Type"] else "peak_bytes"
            held[place] += change
            self.peaks[place] = max(self.peaks[place], held[place])
            self.allocated += max(change, 0)
            running = outermost.get(event["tid"], [])
            index = bisect.bisect(running, event["ts"], key=lambda each: each["ts"]) - 1
            if change > 0 and index >= 0 and event["ts"] <= _end(running[index]):
                self.operators[running[index]["name"]]["allocated"] += change

    def rows(self) -> list[dict[str, Any]]:
        """Returns a root row for the rest of a step's time, then operator rows, slowest first."""
        steps, whole = len(self.samples["step"]), statistics.fmean(self.samples["step"])
        on_device = sum(sums["device"] for sums in self.operators.values()) / steps
        rows: list[dict[str, Any]] = []
        for name, sums in self.operators.items():
            host, device = sums["host"] / steps, sums["device"] / steps
            row = {"path": name, "type": "operator", "calls": sums["calls"] / steps}
            allocated = sums["allocated"] // steps
            row |= {"self_ns": host, "total_ns": host, "allocated_bytes": allocated}
            row |= {"device_self_ns": device, "device_total_ns": device} if on_device else {}
            rows.append(row | {"share": device / on_device if on_device else host / whole})
        between = max(0.0, whole - sum(row["self_ns"] for row in rows))
        root = {"path": "", "type": "step", "calls": 1, "self_ns": between, "total_ns": whole}
        root |= {"share": 1.0, "allocated_bytes": self.allocated // steps}
        root |= {"device_self_ns": 0.0, "device_total_ns": on_device} if on_device else {}
        return [root, *sorted(rows, key=lambda row: -row["share"])]


def summarise(paths: Sequence[str], from_loader: bool) -> Tables:
    sums = _Sums()
    for path in paths:
        with open(path, encoding="utf-8", errors="replace") as stream:
            sums.add(json.load(stream, strict=False)["traceEvents"])
    rows = sums.rows()
    phases = ["step", *(phase for name, phase in _PHASES.items() if from_loader or name != DATA)]
    samples = {phase: sums.samples[phase] for phase in phases if sums.samples[phase]}
    metrics = cast("Metrics", {"rows": "operators", **sums.peaks})
    if from_loader:
        metrics["data_share"] = sum(samples["data"]) / sum(samples["step"])
    return Tables(rows, rows[1:], metrics=metrics, samples=samples)
