"""Holds the models of one process, and routes each request to its model."""

import pkgutil
from typing import cast

from torchbench_native._native.sample_buffer import SampleBuffer
from torchbench_native.host.devices import accelerators
from torchbench_native.host.instance import Context
from torchbench_native.host.own_code import OwnCode
from torchbench_native.host.reference import ReferenceWork
from torchbench_native.models import state
from torchbench_native.protocol import Findings, Open, Opened, OpenReference, Reply, Request
from torchbench_native.spec import ModelSpec


class Host:
    """Answers requests for the models in this process.

    Closing it restores them and global state.
    """

    def __init__(self, buffer: SampleBuffer, shared: bool = False, callers: bool = False) -> None:
        self._context = Context(buffer, shared, callers)
        self._context.undo.enter_context(state.globals_kept())
        self._context.undo.enter_context(accelerators.random_state_kept())
        self._own_code: OwnCode | None = None

    def _open(self, spec: ModelSpec) -> Opened:
        # The class is imported by name, so that a plain timing does not import every workload.
        kind = pkgutil.resolve_name(spec.instance)
        if spec.checkout:
            self._own_code = OwnCode.enter(spec, spec.checkout)
        opened = self._context.add(kind(spec, self._context))
        if self._own_code:
            self._own_code.check()
            opened.imported = self._own_code.libraries_imported()
        return opened

    def ask(self, request: Request[Reply], handle: int | None = None) -> Reply:
        if isinstance(request, Open):
            return cast(Reply, self._open(request.spec))
        if isinstance(request, OpenReference):
            return cast(Reply, self._context.add(ReferenceWork()))
        assert handle is not None
        reply = self._context.instances[handle].answer(request)
        if self._own_code and isinstance(reply, Findings):
            self._own_code.finish(reply)
        return cast(Reply, reply)

    def close(self) -> None:
        self._context.undo.close()
        self._context.instances.clear()
