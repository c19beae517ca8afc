"""A page for a million samples and 5,000 layers: the time to render it, its size, and its pace."""

import random
import shutil
from pathlib import Path

import torch
from playwright.sync_api import sync_playwright

from benchmarks.support.common import report, report_paired, rounds, seconds_of
from torchbench_native import profile, read, write
from torchbench_native.report import outputs
from torchbench_native.results.model import Run

# Until the frame after the action has been drawn.
TIMED = """async (action) => {
    const start = performance.now();
    eval(action);
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""
ACTIONS = {
    "unfold all": "document.querySelector('[data-open]').click()",
    "sort": "document.querySelectorAll('.layers th button')[2].click()",
    "search": "const box = document.querySelector('input'); box.value = 'linear'; box.oninput()",
    "zoom": "document.querySelectorAll('.flame button')[1].click()",
}


def large_result(path: Path) -> None:
    """A real profile of 5,001 modules. Its samples are made up."""
    blocks = (torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(49))) for _ in range(100))
    result = profile(torch.nn.Sequential(*blocks), "1x8", iterations=8, warmup=2)
    result.benchmarks[0].series[0].runs = [
        Run(index, [3_000_000], [int(1e5 * random.lognormvariate(0, 0.1)) for _ in range(100_000)])
        for index in range(10)
    ]
    write(result, path)


def main(folder: Path) -> None:
    saved, page_file = folder / "large.json", folder / "large.html"
    large_result(saved)
    result = read(saved)
    write(result, page_file)
    took = rounds(
        9,
        ours=lambda: 1e3 * seconds_of(lambda: outputs.render(result, "html")),
        reading=lambda: 1e3 * seconds_of(lambda: read(saved)),
    )
    report_paired("rendering a million samples and 5,000 layers", took, "reading", "ms", 3)
    size = page_file.stat().st_size
    report("that page", f"{size / 1e6:.2f} MB", "", None, "3 MB", size < 3e6)

    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(bypass_csp=True)
        opening = seconds_of(lambda: (page.goto(page_file.as_uri()), page.evaluate(TIMED, "")))
        report("opening it", f"{opening:.2f} s")
        slowest, name = max(
            (page.evaluate(TIMED, action), name)
            for name, action in ACTIONS.items()
            for _ in range(3)
        )
        figure = f"its slowest action ({name})"
        report(figure, f"{slowest:.0f} ms", "", None, "200 ms", slowest <= 200)
