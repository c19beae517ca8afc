"""Builds GPU traces with known answers. Times are in microseconds."""

import json


class Trace:
    def __init__(self, rank=None):
        self.events, self._launches = [], 0
        self._header = {"schemaVersion": 1}
        if rank is not None:
            self._header["distributedInfo"] = {"rank": rank}

    def add(self, kind, name, start, length, thread=1, **args):
        event = {"ph": "X", "cat": kind, "name": name, "pid": 1, "tid": thread}
        self.events.append(event | {"ts": 1e6 + start, "dur": length, "args": args})
        return self

    def step(self, start, length):
        return self.add("user_annotation", f"ProfilerStep#{len(self.events)}", start, length)

    def module(self, name, start, length):
        return self.add("python_function", f"nn.Module: {name}", start, length)

    def launch(self, operator, at, kernel, start, length, kind="kernel", stream=7, **args):
        """An operator of 5 us, which launches one kernel."""
        self._launches += 1
        self.add("cpu_op", operator, at, 5, **args)
        self.add("cuda_runtime", "cudaLaunchKernel", at + 1, 2, correlation=self._launches)
        return self.add(kind, kernel, start, length, stream, correlation=self._launches)

    def text(self):
        return json.dumps(self._header | {"traceEvents": self.events}, indent=1)

    def save(self, path):
        path.write_text(self.text())
        return path
