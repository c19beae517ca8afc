"""`profile`, with no flags, on a script with each of ten planted bottlenecks, and with none."""

import json
from pathlib import Path

from benchmarks.support.common import TOOL, output_of, report
from benchmarks.support.planted import command, lines_marked

PLANTED = {
    "slow_data": "data_wait",
    "slow_workers": "data_wait",
    "python_metric": "slow_host_code",
    "logging": "slow_host_code",
    "python_loop": "small_operators",
    "attention": "manual_attention",
    "graph_break": "graph_breaks",
    "recompiles": "recompiles",
    "page_faults": "page_faults",
    "threads": "too_many_threads",
}


def findings(*flags: str) -> list[dict]:
    printed = output_of(*TOOL, "profile", "--format=json", "--", *command(*flags))
    return json.loads(printed)["benchmarks"][0]["findings"]


def in_words(found: list[dict]) -> str:
    return "; ".join(f"{e['code']} {e['share']:.0%} at line {e['line']}" for e in found) or "none"


def main(_folder: Path) -> None:
    right = 0
    for name, code in PLANTED.items():
        found = findings(f"--plant={name}")
        right += bool(found) and found[0]["code"] == code and found[0]["line"] in lines_marked(name)
        report(name, in_words(found))
    report("the first finding and its line are right", f"{right} in 10", "", None, "9", right >= 9)
    found = findings()
    report("a clean script", in_words(found), "", None, "no finding", not found)
