"""The interface of a runtime.

The coordinator, which has no torch, imports every runtime's module to recognise models. Each module
therefore imports torch only inside the functions that run in the model's process.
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
    """A way to load a model, which `load` times and `run` uses. Imports are already done."""

    call: str  # the name of the call, as shown in results
    load: Callable[[], Any]
    # The same load through an open file, where the runtime can do that.
    load_stream: Callable[[IO[bytes]], Any] | None = None
    notices: Callable[[], list[Notice]] = list
    # For C++ loaders: the work for the native loop, and a function that times one load, returning
    # its total time and its reading time.
    native: Callable[[], core.Work] | None = None
    split: Callable[[], tuple[int, int]] | None = None
    settings: Settings = field(default_factory=Settings)  # the settings that the loader was given


@dataclass(frozen=True)
class OperatorTime:
    """The mean count and total time of one kind of operator, per call of the model."""

    name: str
    calls: float
    ns: float


class OwnProfiler:
    """A runtime's own profiler, on a second copy of the model."""

    plain: Any  # both copies are as the loader returns them
    profiled: Any

    def forget(self, calls: int) -> None:
        """Discards the profiled copy's calls so far, which are from the warm-up."""
        raise NotImplementedError

    def operators(self, calls: int) -> list[OperatorTime]:
        """Returns the operator times of the calls since `forget`. It is called only once."""
        raise NotImplementedError


class Runtime:
    """What executes a model. A worker gets it by pickle, and needs no registration."""

    name = ""  # for --runtime, and in a result's settings
    aliases: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()  # everything that loading would otherwise import
    package = "torch"  # the package that provides those imports
    follows_torch = True  # whether the package's release must match torch's
    forms: tuple[Form, ...] = ()
    reports_operators = True  # if so, it can be counted and profiled
    optimises_late = False  # it runs its optimised code only from its third call
    has_own_threads = False  # its threads spin between calls, so it needs its own process
    has_own_profiler = False
    takes_mmap = takes_provider = takes_autocast = False
    with_source: Runtime | None = None  # a runtime that can see the modules in the same file

    def import_library(self) -> None:
        for module in self.imports:
            importlib.import_module(module)

    def recognise(self, file: UnknownFile) -> FileFormat | None:
        return None

    def weight_files(self, file: ModelFile) -> list[str]:
        """Returns the paths of any external weight files that the file refers to."""
        return []

    def loader(self, file: ModelFile, options: RuntimeOptions) -> Loader:
        raise NotImplementedError

    def runnable(self, loaded: Any, file: ModelFile | None, options: RuntimeOptions) -> Runnable:
        """Wraps a loaded model. Without a `file`, the model may be shared, and must not change."""
        raise NotImplementedError

    def carried_inputs(self, file: ModelFile, runner: core.Runner | None) -> Carried | None:
        """Returns the file's own example inputs. `runner` is its runner, if it is already open."""
        return None

    def declared_inputs(self, file: ModelFile) -> Sequence[Declared] | None:
        """Returns the file's input signature, so that another candidate gets the same inputs."""
        return None

    def own_profiler(self, file: ModelFile, options: RuntimeOptions, folder: str) -> OwnProfiler:
        """Starts the runtime's own profiler, which may write files in `folder`."""
        raise NotImplementedError
