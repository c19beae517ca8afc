"""A page for a million samples and 5,000 layers: the time to render it, its size, and its pace."""

import random
import shutil
import statistics
from pathlib import Path

import torch
from playwright.sync_api import sync_playwright

from benchmarks.common import TOOL, quartiles, ratio, report, rounds, seconds_of, wall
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
        render=lambda: seconds_of(lambda: outputs.render(result, "html")),
        read=lambda: seconds_of(lambda: read(saved)),
    )
    share = ratio(*took.values())
    mine, reading = (1e3 * statistics.median(each) for each in took.values())
    measured = f"{mine:.0f} ms against {reading:.0f} ms, {share:.2f} ({quartiles(*took.values())})"
    report("rendering against reading", measured, "3", share <= 3)
    size = page_file.stat().st_size
    report("the page", f"{size / 1e6:.2f} MB", "3 MB", size < 3e6)
    report("the whole command", f"{wall(*TOOL, 'report', saved, '-o', page_file)():.1f} s")

    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(bypass_csp=True)
        report("opening it", f"{seconds_of(lambda: page.goto(page_file.as_uri())):.2f} s")
        for name, action in ACTIONS.items():
            slowest = max(page.evaluate(TIMED, action) for _ in range(3))
            report(f"{name}, the slowest of 3", f"{slowest:.0f} ms", "200 ms", slowest <= 200)
