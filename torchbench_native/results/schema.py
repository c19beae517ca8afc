"""The JSON Schema of a result file: `python -m torchbench_native.results.schema`."""

from __future__ import annotations

from typing import Any

import msgspec

from torchbench_native.results.files import as_json
from torchbench_native.results.model import SCHEMA, Result
from torchbench_native.stats.summary import Summary


def schema() -> dict[str, Any]:
    (result, summary), definitions = msgspec.json.schema_components((Result, Summary))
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
