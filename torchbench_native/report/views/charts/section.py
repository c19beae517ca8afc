"""A chart as the page shows it."""

from typing import Any

from torchbench_native.report.document import Chart, Paragraph, Section


def chart_section(kind: str, data: dict[str, Any], title: str, name: str, caption: str) -> Section:
    return Section([Paragraph(caption, detail=True), Chart(kind, data)], title, name, kind)
