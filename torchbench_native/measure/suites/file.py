"""Reads a suite file into its tasks, or says all that is wrong with it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from torchbench_native.errors import UsageError
from torchbench_native.measure.jobs import MOST_CANDIDATES
from torchbench_native.measure.plan import Plan
from torchbench_native.measure.suites import keys
from torchbench_native.measure.suites.tasks import MOST_CASES, Task, case_name
from torchbench_native.models.input_syntax import parse_inputs
from torchbench_native.models.spec import ModelSpec, make_spec, source_of
from torchbench_native.results.cases import Case
from torchbench_native.results.streams import CutOffError, open_binary, utf8_chunks
from torchbench_native.text import counted, storable

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LARGEST_FILE = 1 << 23
_MISTAKES_SHOWN = 20
_SETTING_NAMES = {"arg": "arguments", "import": "imports", "library": "libraries"}
_CALLING = ("train", "optimize", "compile", "flush_l2")
# The keys that each measurement has no use for. Its cases are not multiplied by them.
_UNUSED = {
    "run": ("allocator",),
    "profile": ("allocator", "processes"),
    "count": ("allocator", "threads", "optimize", "compile", "flush_l2"),
    "cold": ("allocator", "flush_l2"),
    "load": ("input", "batch_size", "threads", "dtype", *_CALLING),
}


def _document(path: str | os.PathLike[str]) -> dict[str, Any]:
    name, content = storable(path), bytearray()
    try:
        with open_binary(path) as stream:
            for chunk in utf8_chunks(stream):
                content += chunk
                if len(content) > _LARGEST_FILE:
                    raise UsageError(f"{name} is too large for a suite file.", "Check the path.")
        text = content.decode().replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text)
        return tomllib.loads(text.replace("\u00a0", " "))  # pasted from a web page
    except (UnicodeDecodeError, CutOffError) as error:
        raise UsageError(f"{name} is not UTF-8 text ({error}).", "Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = "Text needs straight quotes, and each model its own [[model]] line."
        raise UsageError(f"{name} is not valid TOML: {error}.", advice) from None


@contextlib.contextmanager
def _within(folder: str) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def _opened(model: Mapping[str, Any], name: str) -> ModelSpec | str:
    """A file that is there but unusable is a failure of its cases, and no mistake in the suite."""
    try:
        source_of(model["path"])
    except UsageError as error:
        if os.path.isfile(os.path.expanduser(model["path"])):
            return str(error)
        raise UsageError(
            f"path: {error.cause}", "Paths start at the suite file's folder."
        ) from None
    settings = {_SETTING_NAMES.get(key, key): model[key] for key in keys.OPENING if key in model}
    return make_spec(model["path"], name=name, folder=os.getcwd(), **settings)


def _plan(model: Mapping[str, Any], measure: str) -> Plan:
    effort = {key: model[key] for key in keys.EFFORT if key in model}
    effort = {key: value for key, value in effort.items() if key not in _UNUSED[measure]}
    return Plan(effort.pop("iter", None), **effort)


def _axes(model: Mapping[str, Any], measure: str) -> dict[str, list[Any]]:
    used = (key for key in keys.AXES if key != "measure" and key not in _UNUSED[measure])
    return {key: model[key] for key in used if key in model}


def _tasks(model: Mapping[str, Any]) -> Iterator[Task]:
    opened = _opened(model, model["name"])
    for measure in model["measure"]:
        axes, plan = _axes(model, measure), _plan(model, measure)
        unused = (key for key in _UNUSED[measure] if key in keys.OPENING)
        defaults = {key: getattr(ModelSpec, key) for key in unused}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            call = point.pop("input", ())
            case = Case(model["name"], measure, " ".join(call) or None, **point)
            name, spec = case_name(case), opened
            if not isinstance(spec, str):
                own = {"name": name, "inputs": parse_inputs(call), **point, **defaults}
                spec = dataclasses.replace(spec, **own)
            baseline = model.get("against") if measure in ("run", "load") else None
            yield Task(
                name, case, spec, plan, baseline and case_name(replace(case, model=baseline))
            )


def _models(document: dict[str, Any], mistakes: list[str]) -> dict[str, dict[str, Any]]:
    """By where each is in the file."""
    tables = document.get("model")
    tables = [tables] if isinstance(tables, dict) and "path" in tables else tables
    if isinstance(tables, list) and tables and all(isinstance(each, dict) for each in tables):
        del document["model"]
    else:
        mistakes += ["model: There is none. Add a [[model]] line, with a path."] * (tables is None)
        tables = []
    shared = {"measure": ["run"]} | keys.read_table(document, keys.SHARED, "", mistakes)
    models: dict[str, dict[str, Any]] = {}
    names = set()
    for number, table in enumerate(tables, start=1):
        place, before = f"model[{number}].", len(mistakes)
        model = shared | keys.read_table(table, keys.OF_A_MODEL, place, mistakes)
        if "path" not in model:
            mistakes += [f"{place}path: It is missing. Name a MODEL."] * (len(mistakes) == before)
        elif model.setdefault("name", model["path"]) in names:
            mistakes.append(f"{place}name: {model['name']!r} is taken. Give each model its own.")
        else:
            models[place] = model
            names.add(model["name"])
    return models


def _baseline_mistake(own: Sequence[Task], every: Mapping[str, Task]) -> str | None:
    if not any(task.against for task in own):
        return "Only run and load can be compared. Measure one of them."
    for name, plan in ((task.against, task.plan) for task in own if task.against):
        if name not in every:
            return f"There is no case {name!r}. Name another model, that has the same settings."
        if every[name].against:
            return f"{every[name].case.model!r} has a baseline itself. Name one that has none."
        if every[name].plan != plan:
            return f"Models that take turns need the same {', '.join(keys.EFFORT)}."
    if sum(task.against == name for task in every.values()) >= MOST_CANDIDATES:
        return f"At most {MOST_CANDIDATES} models can take turns. Use several baselines."
    return None


def read_suite(path: str | os.PathLike[str]) -> list[Task]:
    document, mistakes = _document(path), list[str]()
    tasks: dict[str, list[Task]] = {}
    with _within(os.path.dirname(os.path.abspath(os.path.expanduser(path)))):
        models = _models(document, mistakes)
        count = sum(
            math.prod(map(len, _axes(model, measure).values()))
            for model in models.values()
            for measure in model["measure"]
        )
        if count > MOST_CASES:
            cause = f"{storable(path)} has {count:,} cases."
            raise UsageError(cause, f"Split it into suites of at most {MOST_CASES:,}.")
        for place, model in models.items():
            try:
                tasks[place] = list(_tasks(model))
            except UsageError as error:
                keyed = error.cause.startswith("path: ")
                mistakes.append(f"{place}{error}" if keyed else f"{place[:-1]}: {error}")
    every = {task.name: task for own in tasks.values() for task in own}
    for place, own in tasks.items() if not mistakes else ():
        if "against" in models[place] and (mistake := _baseline_mistake(own, every)):
            mistakes.append(f"{place}against: {mistake}")
    if mistakes:
        cause = f"{storable(path)} has {counted(len(mistakes), 'mistake')}, and nothing was run."
        raise UsageError(cause, details=mistakes[:_MISTAKES_SHOWN])
    return list(every.values())
