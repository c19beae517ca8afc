"""The JSON Schema of a result file: `python -m torchbench_native.results.schema`."""

from typing import Any

import msgspec

from torchbench_native.results import contents, metrics
from torchbench_native.results.files import as_json
from torchbench_native.results.model import SCHEMA, Result
from torchbench_native.stats.summary import Summary

# The fields that are read as plain dictionaries.
_CONTENTS: dict[tuple[str, str], Any] = {
    **{
        (owner, "environment"): contents.Environment
        for owner in ("Result", "Origin", "Case", "Benchmark")
    },
    ("Benchmark", "model"): contents.ModelFacts,
    ("Benchmark", "settings"): contents.Settings,
    ("Benchmark", "metrics"): metrics.Metrics,
    ("Series", "observer"): contents.ObserverFields | None,
    ("Comparison", "output_difference"): contents.OutputDifference | None,
}


def schema() -> dict[str, Any]:
    types = (Result, Summary, *_CONTENTS.values())
    (result, summary, *described), definitions = msgspec.json.schema_components(types)
    for (owner, name), schema in zip(_CONTENTS, described, strict=True):
        definitions[owner]["properties"][name] = schema
    for name, definition in definitions.items():
        if (declaring := vars(metrics).get(name)) is not None:
            for key, metric in metrics.declared_in(declaring).items():
                said = {
                    "title": metric.label,
                    "description": metric.meaning,
                    "unit": metric.unit.name,
                }
                definition["properties"][key] |= {k: text for k, text in said.items() if text}
    top = definitions["Result"]
    top["properties"] = {"schema": {"const": SCHEMA}, **top["properties"]}
    top["required"] = ["schema", *top["required"]]
    # Written for convenience and never read, so nothing in it is required.
    definitions["Series"]["properties"]["summary"] = {"anyOf": [summary, {"type": "null"}]}
    definitions["Summary"]["required"] = []
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **result, "$defs": definitions}


if __name__ == "__main__":
    print(as_json(schema()), end="")
