"""One offline HTML page. assets/page.html draws the blocks, and assets/charts.html the charts."""

import functools
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from torchbench_native.report import document as doc
from torchbench_native.text import inert

_ASSETS = Path(__file__).with_name("assets")


def _spelt_out(value: object) -> object:
    return "\n".join(map(inert, value.split("\n"))) if type(value) is str else value


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spelt_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["asset"] = lambda name: Markup((_ASSETS / name).read_text("utf-8"))
    environment.filters["type_name"] = lambda block: type(block).__name__
    return environment.get_template("page.html")


def _has_layer_tree(blocks: Sequence[doc.Block]) -> bool:
    charts = (each.macro for each in blocks if isinstance(each, doc.Chart))
    sections = (each.blocks for each in blocks if isinstance(each, doc.Section))
    return "layers" in charts or any(map(_has_layer_tree, sections))


def render(document: doc.Document) -> str:
    return _template().render(document=document, has_layer_tree=_has_layer_tree(document.blocks))
