"""Records a torch.profiler trace of a script's steps."""

from torchbench_native.host.observers.trace.recording import TraceRecording
from torchbench_native.host.scripts import hooks
from torchbench_native.host.scripts.overlay import Overlay
from torchbench_native.host.scripts.steps import Task
from torchbench_native.host.scripts.timing import ScriptTiming
from torchbench_native.options import TraceOptions
from torchbench_native.results.layers.tables import Tables


def trace(timing: ScriptTiming, options: TraceOptions, overlay: Overlay) -> Task[Tables]:
    recording, recorded = TraceRecording(options), []
    cycle = options.wait + options.warmup + options.active
    yield from timing.settle()
    with recording.running() as end_step:
        for index in range(options.steps):
            step = yield from timing.steps.next()
            if index % cycle >= cycle - options.active:
                recorded.append(step)
            with overlay.bypassed():
                end_step()
    tables = recording.tables()
    if recording.written:
        timing.wait_for_the_device()
        parts = [each.parts() for each in recorded]
        tables.samples = {"step": [sum(each.values()) for each in parts]}
        tables.samples |= {name: [each[name] for each in parts] for name in hooks.PART_NAMES}
    return tables
