"""The page in a real Chromium, which `make test` installs. These skip without Playwright."""

import itertools
import os
import shutil

import pytest
from results_zoo import MS, NASTY, SAVED, history, nasty, profiled, saved, timed

from torchbench_native import write
from torchbench_native.text import inert

playwright = pytest.importorskip("playwright.sync_api")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result, and afterwards checks that the page raised nothing and fetched nothing."""
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on(
        "request", lambda request: request.url.endswith("r.html") or trouble.append(request.url)
    )

    def open_page(result, **options):
        write(result, tmp_path / "r.html", **options)
        page.goto((tmp_path / "r.html").as_uri())
        return page

    yield open_page
    page.close()
    assert trouble == []


def names(page):
    return [
        text.split()[0] for text in page.locator(".layers tbody td:first-child").all_inner_texts()
    ]


@pytest.mark.parametrize("kind", [*SAVED, "together", "nasty"])
def test_it_opens_on_the_answer_and_fits_a_phone(show, kind):
    made = {"together": lambda: list(map(saved, SAVED)) * 2, "nasty": nasty}
    page = show(made[kind]() if kind in made else saved(kind))
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.locator(".figure").first.bounding_box()["y"] < 400
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_headline_has_its_interval_and_the_warm_up_is_marked(show):
    page = show(timed([n * MS for n in range(1, 9)]))
    assert page.inner_text(".figure") == "4.500 ms" and "1.000 to 8.000 ms" in page.inner_text(
        "#answer"
    )
    dots = [
        page.get_attribute(f".timelines path.{kind}", "d").count("M")
        for kind in ("warm", "measured")
    ]
    assert dots == [1, 8]


def test_a_ratio_lies_where_the_axis_says(show):
    page = show(nasty())
    dot, tick = (
        page.locator(".ratios .dot").bounding_box(),
        page.locator(".ratios .scale span", has_text="0.5").bounding_box(),
    )
    assert dot["x"] + dot["width"] / 2 == pytest.approx(tick["x"] + tick["width"] / 2, abs=1)


def test_the_waterfalls_bars_follow_on(show):
    bars = [bar.bounding_box() for bar in show(saved("cold")).locator(".waterfall .bar").all()]
    assert len(bars) > 5
    for before, after in itertools.pairwise(bars):
        assert after["x"] == pytest.approx(before["x"] + before["width"], abs=2.5)


def test_names_stay_text(show):
    page = show(nasty())
    assert page.locator("img").count() == 0
    page.fill(".layers input", "onerror")
    for part in ("#notices", ".layers tbody", ".pie table"):
        assert inert(NASTY.splitlines()[0]) in page.text_content(part)
    page.locator(".flame button").nth(3).hover()
    assert inert(NASTY) in page.text_content("#tip")


def test_the_table_sorts_folds_and_searches(show):
    page = show(profiled())
    assert names(page) == ["(root)", "block", "act", "conv", "head"]
    page.get_by_role("button", name="self ms").click()
    assert names(page) == ["(root)", "head", "block", "conv", "act"]
    page.get_by_role("button", name="Fold block").press("Enter")
    assert names(page) == ["(root)", "head", "block"]
    page.fill(".layers input", "RELU")
    assert names(page) == ["block.act"]
    page.fill(".layers input", "")
    page.get_by_role("button", name="Operators").click()
    assert names(page) == ["aten::conv2d"]


def test_the_flame_chart_zooms_by_keyboard(show):
    page = show(profiled())

    def share(name):
        cell = page.locator(f".flame [aria-label^='{name}']").bounding_box()
        return cell["width"] / page.locator(".flame").bounding_box()["width"]

    assert share("block.conv") == pytest.approx(5 / 10, abs=0.005)
    for key in ("Tab", "Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert share("block.conv") == pytest.approx(5 / 6, abs=0.005)
    assert "total ms: 6.000" in page.inner_text("#tip")
    page.keyboard.press("Escape")
    assert share("head") == pytest.approx(3 / 10, abs=0.005)


def test_the_pie_puts_the_rest_under_other(show):
    rows = show(profiled(), threshold_ns=2 * MS).locator(".pie tr").all_inner_texts()
    found = [(row.split()[1], row.split()[-1]) for row in rows]
    assert found == [("block.conv", "50.0%"), ("head", "30.0%"), ("other", "20.0%")]


def test_history_marks_the_step_and_answers_with_the_latest(show):
    page = show(history([10, 10, 10, 15, 15]))
    assert page.locator(".step").all_inner_texts() == ["+50%"]
    assert page.locator(".figure").all_inner_texts() == ["15.00 ms"]


def test_dark_light_and_print(show):
    page = show(profiled())

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()
    page.click("#theme")
    page.emulate_media(media="print")
    assert not is_dark() and not page.is_visible("#theme")
