"""One sample is a request for a fixed number of tokens, with the arrival time of each token."""

import contextlib
import time
import zlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import fmean
from typing import Any

import torch

from torchbench_native import protocol
from torchbench_native.host.counting.memory import Gauge, Meter, tensor_bytes
from torchbench_native.host.counting.recorders import flops_of
from torchbench_native.host.inputs import batches, feeding
from torchbench_native.host.opened_model import OpenedModel
from torchbench_native.host.outputs.reading import Numbers, OutputReader
from torchbench_native.host.workloads import explaining
from torchbench_native.host.workloads.generate import from_transformers
from torchbench_native.host.workloads.generate.from_function import YieldingFunction
from torchbench_native.host.workloads.generate.interface import Generator
from torchbench_native.host.workloads.generate.weight_reads import WeightReads
from torchbench_native.host.workloads.interface import Implementation, Preparation, TimeBlock
from torchbench_native.models.inputs.input_values import Arguments
from torchbench_native.models.torch_private import compile_internals
from torchbench_native.results.contents import Settings
from torchbench_native.results.details.footprint import Footprint, Parts
from torchbench_native.results.metrics import Metrics

_MOST_GAPS = 100_000  # inter-token times kept per process; each request's mean is always kept
# A memory prediction generates this many tokens at each end of a request. By the last of them, the
# prefill's memory has been freed.
_PREDICTED_TOKENS = 3
_WATCHED_TOKENS = 5  # averaged for the bytes read, which depend on the experts that are chosen


class _EnoughTokens(Exception):
    """Ends a request early, where only its first tokens are of interest."""


def _as_numbers(token: Any) -> list[int]:
    """Returns a token as one integer per row. Text and other values become their checksums."""
    plain = token.tolist() if hasattr(token, "tolist") else token
    if isinstance(plain, list | tuple):
        return [number for each in plain for number in _as_numbers(each)]
    return [plain if isinstance(plain, int) else zlib.crc32(ascii(plain).encode())]


class Generate(Implementation):
    """Times each token in Python, with the clock that the native loop uses."""

    def __init__(self, model: OpenedModel) -> None:
        super().__init__(model)
        spec, runnable = model.spec, model.runnable
        feeding.allow_forwarded_keywords(runnable)
        self._generator: Generator
        if from_transformers.can_generate(runnable):
            self._generator = from_transformers.TransformersGenerator(spec, runnable)
        else:
            self._generator = YieldingFunction(spec, runnable)
        runnable.checked_signature = None  # the signature is that of the forward pass
        self._after_token: Callable[[int], None] | None = None  # receives the count so far
        self._gaps_kept = self._mean_cache_bytes = 0
        # For each request of this block, its start time and the time of each token.
        self._requests: list[list[int]] = []
        self._tokens: dict[int, list[Any]] = {}  # by turn

    def choose_feed(self) -> feeding.Feed:
        return self._generator.feed()

    def step(self) -> Callable[..., Any]:
        generate, now = self.model.with_autocast(self._generator.generate), time.monotonic_ns

        def request(*args: Any, **kwargs: Any) -> Any:
            stamps, tokens = [now()], []

            def on_token(token: Any) -> None:
                stamps.append(now())
                tokens.append(token)
                if self._after_token:
                    self._after_token(len(tokens))

            output = generate(on_token, *args, **kwargs)
            self._requests.append(stamps)
            self._tokens.setdefault(
                max(self.model.inputs.turn - 1, 0) % len(self.model.feed.turns), tokens
            )
            return output

        return request

    @property
    def _prompts(self) -> list[tuple[int, int]]:
        return [*filter(None, map(self._generator.prompt_shape, self.model.feed.turns))]

    def settings(self) -> Settings:
        found = self._generator.settings()
        found["new_tokens"] = self._generator.new_tokens
        if prompts := self._prompts:
            found["batch_size"], found["prompt_len"] = max(prompts)
        return found

    @property
    def longest_input(self) -> int | None:
        return self._generator.longest_prompt

    @contextlib.contextmanager
    def conditions(self) -> Iterator[None]:
        with self.model.conditions(), self._generator.conditions():
            yield

    def preparation(self) -> Preparation:
        return self.model.prepare_call

    def record(self, request: protocol.Record, time_block: TimeBlock) -> protocol.Usage:
        self._requests.clear()
        usage = time_block(request)
        first, means, gaps = list[float](), list[float](), list[float]()
        for began, *tokens in self._requests:
            first.append(tokens[0] - began)
            means.append((tokens[-1] - tokens[0]) / (len(tokens) - 1))
            if self._gaps_kept + len(gaps) < _MOST_GAPS:
                gaps += [later - earlier for earlier, later in pairwise(tokens)]
        self._gaps_kept += len(gaps)
        usage.parts = {"first_token": first, "next_token": gaps, "output_token": means}
        return usage

    def output(self, turn: int, reader: OutputReader) -> Numbers:
        """The generated tokens."""
        if turn not in self._tokens:
            inputs = self.model.inputs
            inputs.turn, kept = turn + 1, inputs.turn
            reader.call_on(turn)
            inputs.turn = kept
        columns = [_as_numbers(each) for each in self._tokens[turn]]
        # The tokens are pieces of one text, not rows of a batch.
        if len(set(map(len, columns))) > 1:
            columns = [_as_numbers(ascii(each)) for each in columns]
        return {protocol.TOKENS: torch.tensor(columns, device="cpu").T}

    @property
    def handles_whole_input(self) -> bool:
        return True

    def finish(self, findings: protocol.Findings) -> None:
        if prompts := self._prompts:
            findings.metrics["prompt_tokens"] = fmean(rows * length for rows, length in prompts)

    def _request_up_to(self, last: int, look: Callable[[int], None] = lambda _: None) -> None:
        def after_token(count: int) -> None:
            look(count)
            if count == last:
                raise _EnoughTokens

        self._after_token = after_token
        try:
            with contextlib.suppress(_EnoughTokens):
                self.model.inputs.call.run(1)
        finally:
            self._after_token = None

    def footprint(self, gauge: Gauge) -> Footprint:
        return self._footprint(gauge, None)

    def predicted_footprint(self, gauge: Gauge, as_on_gpu: bool) -> Footprint:
        """Generates only the first and last few tokens, because fake tensors make each slow."""
        ending, whole = None, self.model.inputs.fed
        if self._generator.new_tokens > 2 * _PREDICTED_TOKENS:
            ending = self._generator.request_for_the_last(_PREDICTED_TOKENS, whole)
        return self._footprint(gauge, ending)

    def _footprint(self, gauge: Gauge, ending: Arguments | None) -> Footprint:
        """Measures memory at each token. `ending` is a longer prompt that gives the last tokens."""
        generator, whole = self._generator, self.model.inputs.fed
        meter, facts = Meter(gauge), Metrics()
        weights, inputs, moments = self.weight_bytes, tensor_bytes(whole), list[Parts]()

        def look(_count: int) -> None:
            cache, peak = generator.cache_bytes(), meter.read().peak
            others = inputs + max(0, peak - cache)
            moments.append({"weights": weights, "cache": cache, "activations": others})
            facts.update(generator.cache_metrics())

        with generator.watching_the_cache():
            self._request_up_to(_PREDICTED_TOKENS if ending else generator.new_tokens, look)
        # The shapes of keys and values give a size per token even for a full cache. But a cache may
        # hold more than those, so its growth is measured too.
        rows = batches.rows_in(whole) or 1
        growth = (moments[-1]["cache"] - moments[0]["cache"]) // (rows * (len(moments) - 1))
        if ending:
            self.model.inputs.hand_over(ending)
            with generator.watching_the_cache():
                self._request_up_to(_PREDICTED_TOKENS, look)
            del moments[_PREDICTED_TOKENS:-1]  # these include the longer prompt's prefill
            self.model.inputs.hand_over(whole)
        if growth > facts.get("kv_bytes_per_token", 0):
            facts["kv_bytes_per_token"] = growth
        self._mean_cache_bytes = (moments[0]["cache"] + moments[-1]["cache"]) // 2
        later = max(moments[1:], key=lambda each: sum(each.values()))
        return Footprint({"first token": moments[0], "later tokens": later}, facts)

    def _weights_read(self, module: torch.nn.Module) -> int:
        """The mean bytes of weights read per token, after the first token."""
        reads, counts = WeightReads(module), list[int]()
        with reads.watching():
            last = min(_WATCHED_TOKENS, self._generator.new_tokens)
            self._request_up_to(last, lambda _: counts.append(reads.take()))
        return round(fmean(counts[1:]))

    def explain(self, limits: bool) -> Metrics:
        return explaining.memory_and_work(self, self._work, limits)

    def _work(self) -> Metrics:
        module = compile_internals.uncompiled(self.model.module)
        if module is None or not (weights := self._weights_read(module)):
            return {}
        found: Metrics = {"token_bytes": weights + self._mean_cache_bytes}
        firsts, seconds = [], []
        for turn in explaining.representative_turns(self.model):
            self.model.inputs.feed_copy_of(turn)
            firsts.append(flops_of(lambda: self._request_up_to(1)))
            seconds.append(flops_of(lambda: self._request_up_to(2)))
        if all(firsts) and all(seconds):
            one, two = (round(fmean(filter(None, each))) for each in (firsts, seconds))
            found |= {"flops": one, "token_flops": two - one}
        return found
