"""Reads a suite file into its tasks, or reports all of its mistakes."""

import contextlib
import itertools
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from torchbench_native.errors import UsageError
from torchbench_native.options import SourceOptions, StoppingOptions, options_in
from torchbench_native.redaction import redacted
from torchbench_native.results.details.cases import Case
from torchbench_native.results.streams import CutOffError, open_binary, utf8_chunks
from torchbench_native.results.workloads import FORWARD, WORKLOADS
from torchbench_native.sources.command import Command
from torchbench_native.spec import ModelSpec, make_spec, source_of
from torchbench_native.syntax.inputs import parse_inputs
from torchbench_native.text import counted, storable
from torchbench_native.workflows.compare.saved import MOST_CANDIDATES
from torchbench_native.workflows.suite import keys
from torchbench_native.workflows.suite.tasks import MOST_CASES, Task, case_name

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LARGEST_FILE = 1 << 23
_MISTAKES_SHOWN = 20


class _PathError(UsageError):
    """A model's `path` does not name a model."""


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
    """Returns a model's spec, or the error message if its file exists but is unusable.

    An unusable file fails only its own cases. It is not a mistake in the suite file.
    """
    try:
        source_of(model["path"])
    except UsageError as error:
        if os.path.isfile(os.path.expanduser(model["path"])):
            return str(error)
        raise _PathError(error.cause, "Paths are relative to the suite file's folder.") from None
    given = (key for key in keys.MODEL_OPTIONS if key in model and key not in keys.AXES)
    settings = {keys.MODEL_OPTIONS[key].name: model[key] for key in given}
    return make_spec(model["path"], name, folder=os.getcwd(), **settings)


def _axes(model: Mapping[str, Any], measure: str) -> dict[str, list[Any]]:
    return {key: model[key] for key in keys.AXES if key in model and keys.is_used(key, measure)}


def _tasks(model: Mapping[str, Any]) -> Iterator[Task]:
    opened = _opened(model, model["name"])
    for measure in model["measure"]:
        axes = _axes(model, measure)
        workload = next((each for each in WORKLOADS if each.kind == measure), None)
        effort = (key for key in keys.EFFORT if key in model and keys.is_used(key, measure))
        options = StoppingOptions(**{keys.EFFORT[key].name: model[key] for key in effort})
        unused = [o for key, o in keys.MODEL_OPTIONS.items() if not keys.is_used(key, measure)]
        # The source has taken its options when it was opened.
        defaults = {e.name: e.default for e in unused if e not in options_in(SourceOptions)}
        baseline = model.get("against") if workload and workload.comparable else None
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            call = point.pop("input", ())
            named, fed = (redacted(e, is_a_name=True) for e in (model["name"], " ".join(call)))
            case = Case(named, measure, fed or None, **point)
            name, spec = case_name(case), opened
            if not isinstance(spec, str):
                own = defaults | point | {"name": name, "inputs": parse_inputs(call)}
                spec = spec.changed(**own, workload=workload or FORWARD)
            against = baseline and case_name(
                replace(case, model=redacted(baseline, is_a_name=True))
            )
            yield Task(name, case, spec, options, against)


def _models(document: dict[str, Any], mistakes: list[str]) -> dict[str, dict[str, Any]]:
    """Returns the models' settings, keyed by their position in the file."""
    tables = document.get("model")
    tables = [tables] if isinstance(tables, dict) and "path" in tables else tables
    if isinstance(tables, list) and tables and all(isinstance(each, dict) for each in tables):
        del document["model"]
    else:
        if tables is None:
            mistakes.append("model: The file has no models. Add a [[model]] line, with a path.")
        tables = []
    shared = {"measure": ["run"]} | keys.read_table(document, keys.SHARED, "", mistakes)
    models: dict[str, dict[str, Any]] = {}
    names = set()
    for number, table in enumerate(tables, start=1):
        place, before = f"model[{number}].", len(mistakes)
        model = shared | keys.read_table(table, keys.OF_A_MODEL, place, mistakes)
        if "command" in model and "path" in model:
            mistakes.append(f"{place}command: The model has a path too. Keep one of the two.")
        elif "command" in model:
            with contextlib.suppress(UsageError):  # reported with the path
                model.setdefault("name", Command(model["command"]).name)
            model["path"] = model["command"]
        if "path" not in model:
            if len(mistakes) == before:  # otherwise a mistyped key probably explains it
                mistakes.append(f"{place}path: It is missing. Name a MODEL.")
        elif model.setdefault("name", model["path"]) in names:
            mistakes.append(
                f"{place}name: {model['name']!r} is taken. Give each model a unique name."
            )
        else:
            models[place] = model
            names.add(model["name"])
    return models


def _baseline_mistake(own: Sequence[Task], every: Mapping[str, Task]) -> str | None:
    if not any(task.against for task in own):
        return "Only run, load, generate and train can be compared. Measure one of them."
    for name, options in ((task.against, task.options) for task in own if task.against):
        if name not in every:
            return f"There is no case {name!r}. Name another model that has the same settings."
        if every[name].against:
            return f"{every[name].case.model!r} has a baseline itself. Name one that has none."
        if every[name].options != options:
            return f"Models that are compared need the same {', '.join(keys.EFFORT)}."
    if sum(task.against == name for task in every.values()) >= MOST_CANDIDATES:
        return f"At most {MOST_CANDIDATES} models can be compared at once. Use several baselines."
    return None


def read_suite(path: str | os.PathLike[str]) -> list[Task]:
    document, mistakes = _document(path), list[str]()
    tasks: dict[str, list[Task]] = {}
    with _within(os.path.dirname(os.path.abspath(os.path.expanduser(path)))):
        models = _models(document, mistakes)
        grids = [_axes(model, measure) for model in models.values() for measure in model["measure"]]
        if (count := sum(math.prod(map(len, axes.values())) for axes in grids)) > MOST_CASES:
            cause = f"{storable(path)} has {count:,} cases."
            raise UsageError(cause, f"Split it into suites of at most {MOST_CASES:,}.")
        for place, model in models.items():
            try:
                tasks[place] = list(_tasks(model))
            except _PathError as error:
                mistakes.append(f"{place}path: {error}")
            except UsageError as error:
                mistakes.append(f"{place[:-1]}: {error}")
    every = {task.name: task for own in tasks.values() for task in own}
    if not mistakes:
        for place, own in tasks.items():
            if "against" in models[place] and (mistake := _baseline_mistake(own, every)):
                mistakes.append(f"{place}against: {mistake}")
    if mistakes:
        cause = f"{storable(path)} has {counted(len(mistakes), 'mistake')}, and nothing was run."
        raise UsageError(cause, details=mistakes[:_MISTAKES_SHOWN])
    return list(every.values())
