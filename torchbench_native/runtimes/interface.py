"""What a runtime must say and do.

The coordinator imports every runtime's file to recognise models, and it has no torch. So each file
imports torch, and whatever needs it, inside the functions that run beside the model.
"""

from __future__ import annotations

import importlib
import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any

from torchbench_native.models.files import FileFormat, ModelFile
from torchbench_native.models.inputs.free_sizes import Declared
from torchbench_native.options import RuntimeOptions
from torchbench_native.results.contents import Settings
from torchbench_native.results.notices import Notice
from torchbench_native.runtimes.forms import Form
from torchbench_native.syntax.inputs import Inputs

if TYPE_CHECKING:
    from torchbench_native._native import core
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
    settings: Settings = field(default_factory=Settings)  # that the loader was given


@dataclass(frozen=True)
class OperatorTime:
    """All the calls of one kind of operator within a call of the model, as a mean."""

    name: str
    calls: float
    ns: float


class OwnProfiler:
    """A runtime's own profiler, on a second copy of the model."""

    plain: Any  # both as the loader gives them
    profiled: Any

    def forget(self, calls: int) -> None:
        """The profiled copy's calls so far, which were the warm-up's."""
        raise NotImplementedError

    def operators(self, calls: int) -> list[OperatorTime]:
        """Over the calls since then. It is asked once."""
        raise NotImplementedError


class Runtime:
    """What executes a model. A worker gets it by pickle, and needs no registration."""

    name = ""  # for --runtime, and in a result's settings
    aliases: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()  # all that loading would otherwise import along the way
    package = "torch"  # which provides those
    follows_torch = True  # in its releases
    forms: tuple[Form, ...] = ()
    reports_operators = True  # so that it can be counted and profiled
    optimises_late = False  # it runs its optimised code only from its third call
    has_own_threads = False  # they spin between calls, so it shares no process with a rival
    has_own_profiler = False
    takes_mmap = takes_provider = takes_autocast = False
    with_source: Runtime | None = None  # one that can see the modules in the same file

    def import_library(self) -> None:
        for module in self.imports:
            importlib.import_module(module)

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        return None

    def weight_files(self, file: ModelFile) -> list[str]:
        """The paths of any that the file names."""
        return []

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        raise NotImplementedError

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        """Of what its loader gave. Without a `file`, others may hold it, so it must not change."""
        raise NotImplementedError

    def carried_inputs(self, file: ModelFile, runner: core.Runner | None) -> Carried | None:
        """`runner` is this file's, if it is open already."""
        return None

    def declared_inputs(self, file: ModelFile) -> Sequence[Declared] | None:
        """For a rival of that file, which is to be fed the same."""
        return None

    def own_profiler(self, file: ModelFile, options: RuntimeOptions, folder: str) -> OwnProfiler:
        """It may write in the folder."""
        raise NotImplementedError
