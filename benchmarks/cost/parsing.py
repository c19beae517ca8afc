"""A million observer lines, beside the loop that people write."""

import json
import random
import re
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.support.common import report, report_paired, rounds, seconds_of
from torchbench_native import parse_observer

LINES = 1_000_000
LOOP = "regex and json.loads"
ROW = '{}PyTorchObserver {{"type": "{}", "unit": "us", "metric": "latency", "value": "{}"}}\n'
KINDS = {"one key": ("", 1), "20 keys, device prefixes": ("03-01 12:00:00.123 771 I tag: ", 20)}


def plain_loop(path: Path) -> dict[str, list[float]]:
    pattern = re.compile(r"PyTorchObserver (\{.*\})")
    values: dict[str, list[float]] = {}
    with path.open() as lines:
        for line in lines:
            if found := pattern.search(line):
                row = json.loads(found[1])
                values.setdefault(f"{row['type']} {row['metric']}", []).append(float(row["value"]))
    return values


def peak_bytes(action: Callable[[], object]) -> int:
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(folder: Path) -> None:
    path = folder / "log"
    ours, plain = partial(parse_observer, path), partial(plain_loop, path)
    for kind, (prefix, keys) in KINDS.items():
        rows = (ROW.format(prefix, f"OP{n % keys}", random.randrange(10**5)) for n in range(LINES))
        path.write_text("".join(rows))
        assert {each.name: each.series[0].samples for each in ours().benchmarks} == plain()
        took = rounds(5, ours=partial(seconds_of, ours), **{LOOP: partial(seconds_of, plain)})
        report_paired(f"a million lines, {kind}", took, LOOP, "s", 0.5)
    held, samples = peak_bytes(ours) / 1e6, peak_bytes(plain) / 1e6
    report(
        "its peak memory", f"{held:.1f} MB", f"only the samples: {samples:.1f} MB", held / samples
    )
