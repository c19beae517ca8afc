"""What a runtime must say and do.

The coordinator imports every runtime's file to recognise models, and it has no torch. So each file
imports torch, and whatever needs it, inside the functions that run beside the model.
"""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.options import RuntimeOptions
from torchbench_native.results.notices import Notice
from torchbench_native.syntax.inputs import Inputs

if TYPE_CHECKING:
    from torchbench_native._native import core
    from torchbench_native.models.input_values import Arguments
    from torchbench_native.models.runnable import Runnable

Carried = tuple[Inputs, str]  # inputs that came with a model, and what they are


@dataclass
class UnknownFile:
    """A file that is to be recognised by its content."""

    name: str
    size: int
    stream: IO[bytes]
    head: bytes  # its first 512 bytes
    archive: zipfile.ZipFile | None
    members: Collection[str]  # of the archive, without its top folder


@dataclass
class Loader:
    """What `load` times, and how `run` opens a model. Its imports are done before it is made."""

    call: str  # as a result names it
    load: Callable[[], Any]
    # The same load through an open file, where the runtime can do that.
    load_stream: Callable[[IO[bytes]], Any] | None = None
    notices: Callable[[], list[Notice]] = list
    # Where C++ does the loading: work for the native loop, and one load's whole and reading time.
    native: Callable[[], core.Work] | None = None
    split: Callable[[], tuple[int, int]] | None = None


@dataclass(frozen=True)
class Form:
    """Something that `formats` can turn a model into."""

    name: str
    made_from: str | None = None  # None is the original, whatever form that has
    suffix: str | None = None  # without one, it is made in the process that runs it
    # Takes a module, its example, the path to write, and whether the thread count may change later.
    convert: Callable[[Any, Arguments, str, bool], object] | None = None
    tensors_only: bool = False  # in and out
    for_this_machine: bool = False
    needs: str | None = None  # a package, without which it is tried only on request


class Runtime:
    """What executes a model. A worker gets it by pickle, and needs no registration."""

    name = ""  # for --runtime, and in a result's settings
    aliases: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()  # all that loading would otherwise import along the way
    package = "torch"  # which provides those
    forms: tuple[Form, ...] = ()
    reports_operators = True  # so that it can be counted and profiled
    optimises_late = False  # it runs its optimised code only from its third call
    takes_mmap = False
    with_source: Runtime | None = None  # one that can see the modules in the same file

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        return None

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        raise NotImplementedError

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        """Of what its loader gave. Without a `file`, others may hold it, so it must not change."""
        raise NotImplementedError

    def carried_inputs(self, file: ModelFile, runner: core.Runner | None) -> Carried | None:
        """`runner` is this file's, if it is open already."""
        return None
