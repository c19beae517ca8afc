"""Plain markup, which survives a notebook's sanitiser and suits any theme."""

import html
from collections.abc import Sequence

from torchbench_native.report import document as doc
from torchbench_native.text import inert


def _text(text: str) -> str:
    # MathJax would typeset what lies between two dollar signs in one element.
    return html.escape(inert(text)).replace("$", "<span>$</span>")


def _table(table: doc.Table) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        cells = ""
        for index, cell in enumerate(row):
            style = "" if index in table.numbers else ' style="text-align:left"'
            cells += f"<{tag}{style}>{_text(cell)}</{tag}>"
        return f"<tr>{cells}</tr>"

    rows = table.with_notes_as_a_column().filled()
    head = line(rows.pop(0), "th") if table.header else ""
    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _markup(block: doc.Block) -> str:
    match block:
        case doc.Paragraph():
            return f"<p>{_text(block.lead + block.text)}</p>"
        case doc.Code():
            return "<pre>{}</pre>".format("\n".join(map(_text, block.text.splitlines())))
        case doc.Answer():
            return "".join(
                f'<p>{_text(each.subject)}<br><strong style="font-size:1.5em">{_text(each.figure)}'
                f"</strong><br>{'<br>'.join(map(_text, [each.certainty, *each.details]))}</p>"
                for each in block.statements
            )
        case doc.Notes():
            notes = (_text(f"{each.message} {each.advice}") for each in block.notices)
            return "".join(f"<p><em>Note:</em> {note}</p>" for note in notes)
        case doc.Table() if block.rows:
            return _table(block)
        case doc.Facts():
            return _markup(doc.Section([doc.Table([], block.pairs)], block.title))
        case doc.Section():
            title = _text(f"{block.title} {block.subtitle}")
            return f"<h4>{title}</h4>{''.join(map(_markup, block.blocks))}"
    return ""


def render(document: doc.Document) -> str:
    return f"<div>{''.join(map(_markup, document.blocks))}</div>"
