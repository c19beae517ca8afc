"""A script's step as `run` times it, over the script's own clock; and what our hooks add to it."""

import functools
import os
import re
import statistics
import subprocess
from pathlib import Path

from benchmarks.support.common import TOOL, ratio, report, rounds
from benchmarks.support.planted import command
from torchbench_native import Command, read
from torchbench_native.processes.executors.scripts import Scripts
from torchbench_native.processes.sampler import Sampler
from torchbench_native.spec import make_spec

_PAIRS, _ROUNDS = 6, 60


def own_clock(folder: Path) -> None:
    """Compares the samples of `run`'s last process with the times that it printed for them."""
    words = [*TOOL, "run", "-o", folder / "r.json", "--", *command("--clock")]
    said = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    ours = read(folder / "r.json").benchmarks[0].series[0].runs[-1].samples
    log = Path(re.search(r"Its output goes to (.*)", said)[1]).read_text()
    theirs = [*map(float, log.split())][-len(ours) + 1 :]  # it is killed before printing the last
    share = statistics.median(ours[:-1]) / statistics.median(theirs)
    figure, told = "the median step", f"{statistics.median(ours) / 1e6:.1f} ms"
    report(figure, told, "the script's own clock", share, "within 2%", abs(share - 1) <= 0.02)


def _plain_step(script: subprocess.Popen[str]) -> float:
    print(file=script.stdin, flush=True)
    return float(script.stdout.readline())


def _our_step(sampler: Sampler) -> float:
    return sampler.take(1)[0]


def overhead(*flags: str) -> None:
    """Alternates the steps of a measured process with those of one that we have not touched."""
    ratios, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Scripts([make_spec(Command(command("--clock", *flags)))], 600) as executor:
        for _ in range(_PAIRS):
            with subprocess.Popen(command("--clock", "--waits", *flags), **pipes) as script:
                script.stdout.readline()
                with executor.replicate() as (sampler,):
                    ours = functools.partial(_our_step, sampler)
                    theirs = functools.partial(_plain_step, script)
                    rounds(5, ours=ours, theirs=theirs)
                    took = rounds(_ROUNDS, ours=ours, theirs=theirs)
                script.kill()
            ratios.append(ratio(took["ours"], took["theirs"]))
    share, step = statistics.median(ratios), statistics.median(took["theirs"]) / 1e6
    told = f"{len(ratios)} pairs of processes, from {min(ratios):.3f} to {max(ratios):.3f}"
    figure = f"a step of {step:.0f} ms, with our hooks"
    report(figure, told, "without", share, "within 1%", abs(share - 1) <= 0.01)


def main(folder: Path) -> None:
    own_clock(folder)
    # Otherwise the two processes would differ through malloc.
    os.environ |= {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_MAX_": "0"}
    overhead()
    overhead("--batch-size=1")
