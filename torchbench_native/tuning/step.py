"""A tuning step, and a recipe of several."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from torchbench_native.models.changes import Changes, Traits


class Stage(IntEnum):
    """The order of the steps' lines."""

    PROCESS, STRUCTURE, WEIGHTS, CALL, COMPILE, AROUND_COMPILED = range(6)


@dataclass(frozen=True)
class Step:
    """One change that may make a model faster."""

    name: str
    lines: str = ""  # plain torch, which changes `model` in place
    imports: tuple[str, ...] = ()  # besides torch
    stage: Stage = Stage.PROCESS
    optimizer: Mapping[str, Any] = field(default_factory=dict)  # keywords for its constructor
    loader: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # of ours, which follow its lines
    took_effect: Callable[[Traits], bool] = lambda _: True
    group: str = ""  # the steps of a group replace one another
    lossy: bool = False  # it lowers the precision
    compiles: bool = False
    needs_compiling: bool = False  # it does nothing, or harm, in eager mode
    suits_compiling: bool = False  # it may win once compiled, even if it lost in eager mode
    takes_cores: bool = False  # it competes with the model's threads for cores
    findings: tuple[str, ...] = ()  # the codes of the findings that point to it

    @property
    def code(self) -> str:
        """What the user writes."""
        calls = (("optimizer = Optimizer", self.optimizer), ("loader = DataLoader", self.loader))
        made = [f"{call}(..., {keywords(own)})" for call, own in calls if own]
        return "\n".join(filter(None, [*self.imports, self.lines, *made]))


def keywords(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


Offer = Callable[[Traits], Iterable[Step]]  # yields the steps of one kind that can apply


class Recipe:
    """Steps that are applied together, in the order of their lines."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.steps = sorted(steps, key=lambda each: each.stage)
        self.names = frozenset(each.name for each in self.steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __str__(self) -> str:
        return " + ".join(each.name for each in self) or "the original"

    @property
    def is_lossy(self) -> bool:
        return any(each.lossy for each in self)

    @property
    def compiles(self) -> bool:
        return any(each.compiles for each in self)

    def adding(self, *steps: Step) -> Recipe:
        groups = {each.group or each.name for each in steps}
        return Recipe([*(each for each in self if (each.group or each.name) not in groups), *steps])

    def without_group(self, group: str) -> Recipe:
        return Recipe(each for each in self if each.group != group)

    def without(self, step: Step) -> Recipe:
        rest = (each for each in self if each.name != step.name)
        return Recipe(each for each in rest if not (step.compiles and each.needs_compiling))

    @property
    def imports(self) -> list[str]:
        return sorted({line for each in self for line in each.imports})

    @property
    def lines(self) -> list[str]:
        return [each.lines for each in self if each.lines]

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for each in self for name, value in each.settings.items()}

    def changes(self, first: Iterable[str] = ()) -> Changes:
        return Changes(
            "\n".join([*self.imports, *first, *self.lines]),
            {name: value for each in self for name, value in each.optimizer.items()},
            {name: value for each in self for name, value in each.loader.items()},
        )
