import io
import re

import pytest
from results_zoo import NASTY

from torchbench_native.report import document as doc
from torchbench_native.report.renderers import markdown, notebook, page, terminal
from torchbench_native.results.notices import Notice

RENDERERS = pytest.mark.parametrize("renderer", [terminal, markdown, notebook, page])


def document(word):
    """Every kind of block, with `word(n)` for each of its 17 texts."""
    texts = map(word, range(17))

    def some(count):
        return [next(texts) for _ in range(count)]

    table = doc.Table(some(1), [some(1)], notes=some(1))
    return doc.Document(
        [
            doc.Paragraph(next(texts), lead=next(texts)),
            doc.Answer([doc.Statement(*some(3), some(1))]),
            doc.Notes([Notice("code", *some(2))]),
            doc.Section([table, doc.Chart("timeline_key", {})], *some(2)),
            doc.Section([doc.Facts(next(texts), [tuple(some(2))])], next(texts), folded=True),
        ]
    )


@RENDERERS
def test_each_draws_every_block(renderer):
    drawn = renderer.render(document("text{}end".format))
    assert [n for n in range(17) if f"text{n}end" not in drawn] == []


@RENDERERS
def test_each_keeps_text_as_text(renderer):
    drawn = renderer.render(document(lambda _: NASTY))
    assert "\x1b" not in drawn
    assert renderer is terminal or "<img src" not in drawn.replace("\\<", "")


def test_the_terminal_aligns_wide_characters_and_obeys_no_markup():
    table = doc.Table(["", "n"], [["\u6a21\u578b", "1"], ["[bold]:tada:", "22"]], [1], detail=False)
    assert terminal.render(doc.Document([table])).splitlines() == [
        "               n",
        "\u6a21\u578b           1",
        "[bold]:tada:  22",
    ]


def test_a_terminal_gets_the_same_text_with_styles(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    stream, drawn = io.StringIO(), document(lambda n: f"[red]{n}" + "x" * 100)
    assert terminal.render(drawn, stream) == terminal.render(drawn)
    stream.isatty = lambda: True
    styled = terminal.render(drawn, stream)
    assert "\x1b[1m" in styled and re.sub(r"\x1b\[[01]m", "", styled) == terminal.render(drawn)
