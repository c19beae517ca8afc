"""Opens whatever holds a measurement: a saved result, a trace or a folder of traces."""

import os

from torchbench_native.errors import require_path
from torchbench_native.results import files
from torchbench_native.results.model import Result
from torchbench_native.traces.decoding import is_chrome_trace


def read(path: str | os.PathLike[str]) -> Result:
    """Opens a result saved as .json, a torch.profiler trace, or a folder of ranks' traces."""
    require_path("path", path)
    whole = os.path.expanduser(path)
    # A pipe can be read only once, so it must hold a result.
    if not (os.path.isdir(whole) or (os.path.isfile(whole) and is_chrome_trace(path))):
        return files.read(path)
    # These import NumPy, which would double the time that a small result takes.
    from torchbench_native import findings
    from torchbench_native.traces.reading import read_traces

    result = read_traces(path)
    for each in result.benchmarks:
        if each.trace and not each.trace.is_cut_off:
            findings.add_to(each)
    return result
