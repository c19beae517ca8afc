"""GitHub's Markdown, short enough for a pull-request comment."""

import html
import re
from collections.abc import Iterator

from torchbench_native.report import document as doc
from torchbench_native.text import inert

_JOINER = "\u2060"
_LONGEST_TEXT = 500
_LONGEST_COMMENT = 65_000  # GitHub's limit is 65,536 characters


def _text(text: str) -> str:
    text = inert(f"{text[:_LONGEST_TEXT]}..." if len(text) > _LONGEST_TEXT else text)
    text = re.sub(
        r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text
    )
    # GitHub finds mentions, issue numbers and :emoji: after unescaping, so break them with a word
    # joiner.
    return re.sub(r"[@#](?=\w)|(?<![\w:]):(?=[\w+-]+:)", rf"\g<0>{_JOINER}", text)


def _table(table: doc.Table) -> str:
    rows = [[_text(cell) for cell in row] for row in table.with_notes_as_a_column().filled()]
    header = rows.pop(0) if table.header else [""] * len(rows[0])
    rule = ["--:" if index in table.numbers else ":--" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _folded(title: str, body: str) -> str:
    title = html.escape(inert(title)).replace("@", f"@{_JOINER}")
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _statement(each: doc.Statement) -> str:
    text = f"**{_text(each.figure.strip())}**: {_text(each.subject)}"
    if each.certainty:
        text += f" ({_text(each.certainty)})"
    for detail in each.details:
        # A leading - or digit would start a list of its own.
        text += f"\n- {'' if detail[:1].isalpha() else _JOINER}{_text(detail)}"
    return text


def _paragraphs(block: doc.Block) -> Iterator[str]:
    match block:
        case doc.Paragraph():
            lead = f"**{_text(block.lead)}**" if block.lead else ""
            text = lead + _text(block.text)
            yield f"<sub>{text}</sub>" if block.detail else text
        case doc.Code():
            lines = "\n".join(map(inert, block.text.splitlines()))
            fence = "```" + max(re.findall("`+", lines), key=len, default="")
            yield f"{fence}python\n{lines}\n{fence}"
        case doc.Answer():
            yield from map(_statement, block.statements)
        case doc.Notes():
            yield from (f"> **Note:** {_text(f'{n.message} {n.advice}')}" for n in block.notices)
        case doc.Table() if block.rows:
            yield _table(block)
        case doc.Facts() if block.pairs:
            yield _folded(block.title, _table(doc.Table([], block.pairs)))
        case doc.Section():
            title = f"{block.title} {block.subtitle}".strip()
            inside = [text for inner in block.blocks for text in _paragraphs(inner)]
            if block.folded:
                yield _folded(title, "\n\n".join(inside))
            else:
                yield from [f"### {_text(title)}", *inside] if title else inside


def render(document: doc.Document) -> str:
    text = ""
    for paragraph in (each for block in document.blocks for each in _paragraphs(block)):
        if len(text) + len(paragraph) > _LONGEST_COMMENT:
            return f"{text}The rest is too long for a comment.\n"
        text += f"{paragraph}\n\n"
    return text.removesuffix("\n")
