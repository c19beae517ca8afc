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
from benchmarks.support.common import TOOL, chosen, output_of, ratio, report, rounds, seconds_of

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
Call = list[Any]  # NumPy's arrays, in the order of the model's inputs


def _host(channel: Connection, build: Callable[[], Any], code: str, names: list[str]) -> None:
    """A new process, which runs a form's lines and then calls `run` as it is told to."""
    exec(code, own := {"model": build()})

    def call(arrays: Call) -> Any:
        values = arrays if "NumPy" in code else map(torch.from_numpy, arrays)
        takes_keywords = "**kwargs" in code
        output = (
            own["run"](**dict(zip(names, values, strict=True)))
            if takes_keywords
            else own["run"](*values)
        )
        return numpy.asarray(output if isinstance(output, torch.Tensor) else output[0], "float32")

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


def _verify(
    title: str,
    forms: list[Any],
    build: Callable[[], Any],
    names: list[str],
    calls: list[Call],
    score: Callable[[Any, Any], float],
) -> None:
    best = next(each for each in forms if each["conversion"].get("recommended"))
    facts, title = best["conversion"], f"{title}, {best['name']}"
    assert best is not forms[0], "No form is faster than the original, so none can be checked."
    shape = best["settings"]["inputs"].partition(":")[0].rpartition("=")[2]
    timed = next(each for each in calls if "x".join(map(str, each[0].shape)) == shape)
    with (
        _running(build, forms[0]["conversion"]["code"], names) as original,
        _running(build, facts["code"], names) as form,
    ):
        agreement = statistics.fmean(score(original(False, e), form(False, e)) for e in calls)
        took = rounds(60, original=lambda: original(True, timed), form=lambda: form(True, timed))
    speed = ratio(took["original"], took["form"])
    _within(f"{title}: speed", speed, [1 / each for each in facts["time_ratio_interval"]], 2)
    _within(f"{title}: agreement", agreement, facts["agreement_interval"], 4)


def _formats(folder: Path, *words: Any) -> list[Any]:
    saved, kept = folder / "formats.json", folder / f"built-{len(os.listdir(folder))}"
    whole = seconds_of(
        lambda: print(output_of(*TOOL, "formats", *words, "--keep", kept, "-o", saved))
    )
    report(f"`formats` on {words[0]}", f"{whole:.0f} s")
    return json.loads(saved.read_text())["benchmarks"]


def _cosine(first: Any, second: Any) -> float:
    a, b = (numpy.float64(each[0]).mean(0) for each in (first, second))
    return float(a @ b / numpy.linalg.norm(a) / numpy.linalg.norm(b))


def _minilm(folder: Path) -> None:
    import transformers

    data, tokenizer = examples.sentences(folder), transformers.AutoTokenizer.from_pretrained(MINILM)
    forms = _formats(folder, f"hf://{MINILM}", "--also", "int8,autocast", "--data", data)
    texts = [tokenizer([each], return_tensors="np") for each in data.read_text().splitlines()]
    _verify("MiniLM", forms, models.minilm, [*texts[0]], [[*e.values()] for e in texts], _cosine)


def _resnet(folder: Path) -> None:
    data = examples.pictures(folder)
    forms = _formats(
        folder,
        "benchmarks.support.models:pretrained_resnet18",
        "--also=int8,autocast",
        "--data",
        data,
    )
    calls = [[each[None]] for each in numpy.load(data)["input"]]
    _verify(
        "ResNet-18",
        forms,
        models.pretrained_resnet18,
        ["input"],
        calls,
        lambda a, b: a.argmax() == b.argmax(),
    )


def main(folder: Path) -> None:
    cases = {"resnet18": _resnet, "minilm": _minilm}
    for name in chosen(cases):
        cases[name](folder)
