"""What one observer record means, in each of the forms that producers print."""

import math
import re
from typing import Any

from msgspec import Struct

from torchbench_native.text import storable

_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_EXTRAS = ("info_string", "summary", "num_runs")

# ExecuTorch's LLM runner prints time stamps and token counts in place of measurements.
_SPANS = {
    "model_load_ms": ("model_load_start_ms", "model_load_end_ms"),
    "inference_ms": ("inference_start_ms", "inference_end_ms"),
    "prefill_ms": ("inference_start_ms", "prompt_eval_end_ms"),
    "decode_ms": ("prompt_eval_end_ms", "inference_end_ms"),
    "ttft_ms": ("inference_start_ms", "first_token_ms"),
}
_RATES = {
    "prefill_tokens_per_s": ("prompt_tokens", "prefill_ms"),
    "decode_tokens_per_s": ("generated_tokens", "decode_ms"),
}


class DamagedRecordError(Exception):
    """Says what is wrong with a record."""


class Row(Struct):
    """One measurement of a record."""

    type: str
    metric: str
    unit: str
    value: float | None = None
    extras: dict[str, Any] = {}
    # "record" for what FAI-PEP would read; "derived" or "footer" for what we work out ourselves.
    origin: str = "record"


def number(value: object) -> float:
    if isinstance(value, bool) or not _NUMBER.fullmatch(str(value)):
        raise DamagedRecordError(f"the value {str(value)[:30]!r} is not a number")
    if not math.isfinite(parsed := float(str(value))):
        raise DamagedRecordError("the value is too large")
    return parsed


def _row(kind: object, metric: object, fields: dict[str, Any]) -> Row:
    if not isinstance(kind, str) or not isinstance(metric, str) or "unit" not in fields:
        raise DamagedRecordError("it needs a type, a metric and a unit")
    extras = {name: fields[name] for name in _EXTRAS if name in fields}
    if "value" not in fields and not extras:
        raise DamagedRecordError("it has no value")
    if "info_string" in extras:
        extras["info_string"] = storable(str(extras["info_string"]))
    if "num_runs" in extras:
        extras["num_runs"] = int(number(extras["num_runs"]))
    if "summary" in extras:
        extras["summary"] = _given_summary(extras["summary"])
    value = number(fields["value"]) if "value" in fields else None
    return Row(storable(kind), storable(metric), storable(str(fields["unit"])), value, extras)


def _given_summary(summary: object) -> dict[str, float | None]:
    if not isinstance(summary, dict):
        raise DamagedRecordError("its summary is not an object")
    return {storable(k): None if v is None else number(v) for k, v in summary.items()}


def _executorch_rows(record: dict[str, Any]) -> list[Row]:
    ticks_per_second = number(record.get("SCALING_FACTOR_UNITS_PER_SECOND", 1000))
    if ticks_per_second <= 0:
        raise DamagedRecordError("its scaling factor is not positive")
    spans = {}
    for name, ends in _SPANS.items():
        start, end = (number(record.get(key, 0)) for key in ends)
        if 0 < start <= end:  # a stamp that was never set is 0
            spans[name] = (end - start) * 1000 / ticks_per_second
    rows = [Row("ExecuTorch", name, "ms", ms, origin="derived") for name, ms in spans.items()]
    for name, (tokens, span) in _RATES.items():
        if tokens in record and spans.get(span):
            rate = number(record[tokens]) * 1000 / spans[span]
            rows.append(Row("ExecuTorch", name, "tokens/s", rate, origin="derived"))
    if not rows:
        raise DamagedRecordError("none of its time stamps is set")
    return rows


def rows_of(record: dict[str, Any]) -> list[Row]:
    if "type" in record or "metric" in record:
        return [_row(record.get("type"), record.get("metric"), record)]
    if "inference_start_ms" in record or "model_load_start_ms" in record:
        return _executorch_rows(record)
    # The old form: {TYPE: {METRIC: {value, unit}}}.
    rows = [
        _row(kind, metric, fields)
        for kind, metrics in record.items()
        if isinstance(metrics, dict)
        for metric, fields in metrics.items()
        if isinstance(fields, dict)
    ]
    if not rows:
        raise DamagedRecordError("it needs a type, a metric and a unit")
    return rows
