"""python tests/scripts/make_reference.py: writes docs/reference.md and the JSON Schema."""

import ast
import re
from pathlib import Path

import torchbench_native
from torchbench_native.cli import help_text
from torchbench_native.cli.commands import COMMANDS, parser_of
from torchbench_native.results import metrics
from torchbench_native.results.files import as_json
from torchbench_native.results.notice_codes import MEANINGS
from torchbench_native.results.schema import schema

PAGE = Path(__file__).parents[2] / "docs/reference.md"
PACKAGE = Path(torchbench_native.__file__).parent
RESULTS = ["model", "comparison", "../stats/summary", "contents", "layers/rows"]
RESULTS += [f"details/{name}" for name in ("cases", "capacity", "bisection", "findings")]
RESULTS += ["details/trace", "details/tuning", "details/points"]
GROUPS = [kind for name, kind in vars(metrics).items() if re.fullmatch(r"\w+Metrics", name)]
OPENING = """# Reference

The [flags](#flags), a result's [fields](#fields) and [metrics](#metrics),
and the [notices](#notices).
This page is generated from the code.
"""


def cell(text):
    return text.replace("|", "\\|")


def flags():
    """A row for each meaning of a flag, with its commands unless those are many."""
    takers = {}
    for command in COMMANDS:
        for _, flag in parser_of(command).described():
            said = flag.help.removesuffix("; give a list to measure each")
            if flag.names:
                same = flag._replace(names=tuple(flag.names), help=said, value="")
                takers.setdefault(same, {})[command] = flag.value
    yield "## Flags\n\n`COMMAND --help-all` says which a command takes, and which take lists."
    for title, own in help_text.grouped(sorted(takers, key=lambda each: each.key)).items():
        heading = "Of particular commands" if title == help_text.OWN_GROUP else title.capitalize()
        yield f"\n### {heading}\n\n| flag | effect |\n|---|---|"
        for flag in own:
            values = takers[flag]
            for value in dict.fromkeys(each.removesuffix("[,N...]") for each in values.values()):
                commands = [
                    name for name, its in values.items() if its.removesuffix("[,N...]") == value
                ]
                only = f" *({', '.join(commands)})*" if len(commands) <= 4 else ""
                written = f"{', '.join(flag.names)} {'' if flag.is_switch else value}".strip()
                yield f"| `{cell(written)}` | {cell(flag.help)}{only} |"


def remark_on(node, lines):
    """From its comment. One above it that ends in a colon only heads a group."""
    above, own = lines[node.lineno - 2].strip(), lines[node.end_lineno - 1].partition("  # ")[2]
    if not own and above.startswith("# ") and not above.endswith(":"):
        own = above[2].lower() + above[3:].rstrip(".")
    values = re.findall(r"'([\w +]+)'", ast.unparse(node.annotation))
    return "; ".join(filter(None, [own, values and f"one of {', '.join(values)}"]))


def fields():
    yield "\n## Fields\n\n[result.schema.json](result.schema.json) has their types and nesting."
    for name in RESULTS:
        of_command = f" ({name.rpartition('/')[2]})"
        source = (PACKAGE / f"results/{name}.py").read_text()
        for kind in (each for each in ast.parse(source).body if isinstance(each, ast.ClassDef)):
            declared = (each for each in kind.body if isinstance(each, ast.AnnAssign))
            remarks = {
                f"`{e.target.id.removeprefix('stored_')}`": remark_on(e, source.splitlines())
                for e in declared
            }
            if remarks:
                title = kind.name + (of_command if kind.name == "Trial" else "")
                yield f"\n**{title}.** {ast.get_docstring(kind).splitlines()[0]}\n"
            if plain := [key for key, remark in remarks.items() if not remark]:
                yield f"- {', '.join(plain)}"
            yield from (f"- {key}: {remark}" for key, remark in remarks.items() if remark)


def metric_rows():
    yield "\n## Metrics\n\nThe keys of a benchmark's `metrics`. Reports show each under its label."
    for group in GROUPS:
        yield f"\n{group.__doc__}\n\n| key | label | unit | meaning |\n|---|---|---|---|"
        for key, metric in metrics.declared_in(group).items():
            meaning = metric.meaning
            if inner := metrics.RECORDS.get(key):
                meaning += f"; with the keys {', '.join(f'`{each}`' for each in inner)}"
            yield f"| `{key}` | {metric.label} | {metric.unit.name} | {meaning} |"


def notices():
    yield "\n## Notices\n\n| code | says |\n|---|---|"
    for code, meaning in MEANINGS.items():
        yield f"| `{code}` | {meaning} |"


def page():
    return "\n".join([OPENING, *flags(), *fields(), *metric_rows(), *notices(), ""])


if __name__ == "__main__":
    PAGE.write_text(page())
    PAGE.with_name("result.schema.json").write_text(as_json(schema()))
