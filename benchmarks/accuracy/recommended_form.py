"""Checks the stated speed and agreement of a recommended form, by running the printed code."""

import contextlib
import functools
import json
import multiprocessing
import os
import signal
import statistics
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy
import torch

from benchmarks.support import examples, models
from benchmarks.support.common import (
    TOOL,
    ratio,
    report,
    rounds,
    seconds_of,
    wall,
)

Call = list[Any]  # NumPy's arrays, in the order of the model's inputs


def _host(channel: Connection, build: Callable[[], Any], code: str) -> None:
    """A new process, which runs a form's lines and then calls `run` as it is told to."""
    exec(code, own := {"model": build()})

    def call(arrays: Call) -> Any:
        values = arrays if "NumPy" in code else map(torch.from_numpy, arrays)
        return numpy.asarray(own["run"](*values), "float32")

    while True:
        timed, arrays = channel.recv()
        if timed:
            channel.send(
                statistics.median(seconds_of(functools.partial(call, arrays)) for _ in range(7))
            )
        else:
            channel.send(call(arrays))


@contextlib.contextmanager
def _running(*how: Any) -> Iterator[Callable[[bool, Call], Any]]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_host, args=(theirs, *how))
    process.start()
    theirs.close()

    def ask(timed: bool, arrays: Call) -> Any:
        os.kill(process.pid, signal.SIGCONT)
        ours.send((timed, arrays))
        reply = ours.recv()
        os.kill(process.pid, signal.SIGSTOP)  # or its idle threads would slow the other
        return reply

    try:
        yield ask
    finally:
        process.kill()


def _within(figure: str, measured: float, stated: list[float], digits: int) -> None:
    low, high = sorted(stated)
    met = round(low, digits) <= round(measured, digits) <= round(high, digits)
    peer = f"stated: {low:.{digits}f} to {high:.{digits}f}"
    report(figure, f"{measured:.{digits}f}", peer, None, "within that", met)


def _forms(folder: Path, data: Path) -> list[Any]:
    saved, model = folder / "formats.json", "benchmarks.support.models:pretrained_resnet18"
    words = model, "--also=int8,autocast", "--data", data, "--keep", folder / "built", "-o", saved
    report("`formats` on ResNet-18", f"{wall(*TOOL, 'formats', *words)():.0f} s")
    return json.loads(saved.read_text())["benchmarks"]


def main(folder: Path) -> None:
    forms = _forms(folder, data := examples.pictures(folder))
    best = next(each for each in forms if each["conversion"].get("recommended"))
    assert best is not forms[0], "No form is faster than the original, so none can be checked."
    facts, calls = best["conversion"], [[each[None]] for each in numpy.load(data)["input"]]
    with (
        _running(models.pretrained_resnet18, forms[0]["conversion"]["code"]) as original,
        _running(models.pretrained_resnet18, facts["code"]) as form,
    ):
        same = [original(False, each).argmax() == form(False, each).argmax() for each in calls]
        took = rounds(
            60, original=lambda: original(True, calls[0]), form=lambda: form(True, calls[0])
        )
    speed, stated = ratio(took["original"], took["form"]), facts["time_ratio_interval"]
    _within(f"{best['name']}: speed", speed, [1 / each for each in stated], 2)
    _within(f"{best['name']}: agreement", statistics.fmean(same), facts["agreement_interval"], 4)
