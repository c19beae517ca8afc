"""The page in a real Chromium, which `make test` installs. These skip without Playwright."""

import itertools
import os
import re
import shutil

import pytest
from msgspec.structs import replace
from results_zoo import MS, NASTY, SAVED, history, layer, nasty, profiled, saved, timed

import torchbench_native
from torchbench_native import write
from torchbench_native.results.comparison import Comparison
from torchbench_native.results.details.capacity import Trial
from torchbench_native.results.details.cases import Case
from torchbench_native.results.notices import Notice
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
    page, trouble = browser.new_page(has_touch=True), []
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
    assert names(page) == ["block.conv", "head", "(root)", "block.act", "block"]
    page.get_by_role("button", name="total ms").click()
    assert names(page) == ["block.conv", "head", "block.act"]
    page.get_by_role("button", name="Unfold all").click()
    page.get_by_role("button", name="Fold block").press("Enter")
    assert names(page) == ["(root)", "block", "head"]
    page.fill(".layers input", "RELU")
    assert names(page) == ["block.act"]
    page.fill(".layers input", "")
    page.get_by_role("button", name="Operators").click()
    assert names(page) == ["aten::conv2d", "(between"]
    assert page.locator(".layers td.share").all_inner_texts() == ["50.0%", "50.0%"]


def test_names_sort_by_their_numbers(show):
    result = profiled()
    result.benchmarks[0].layers[1:] = [layer(f"layer{n}", "Linear", 3, 3) for n in (10, 2, 1)]
    page = show(result)
    page.get_by_role("button", name="layer", exact=True).click()
    assert names(page) == ["(root)", "layer1", "layer2", "layer10"]


def test_escape_zooms_out_a_step_and_keeps_the_focus(show):
    page = show(profiled())
    for name in ("block Block", "block.conv"):
        page.click(f".flame [aria-label^='{name}']")
    assert page.inner_text(".zoom span") == "block.conv"
    page.keyboard.press("Escape")
    assert page.inner_text(".zoom span") == "block"
    assert page.evaluate("document.activeElement.ariaLabel") == "block.conv conv"
    page.get_by_role("button", name="Zoom out").click()
    assert not page.is_visible(".zoom")
    assert page.evaluate("document.activeElement.ariaLabel") == "block Block"


@pytest.mark.parametrize(("kind", "table"), [("profile", ".layers"), ("formats", ".overview")])
def test_a_name_stays_beside_its_numbers(show, kind, table):
    page = show(saved(kind))
    page.set_viewport_size({"width": 390, "height": 800})
    box = page.locator(f"{table} .scroll").first
    name = box.locator("tbody td").first
    before = name.bounding_box()
    assert box.evaluate("box => (box.scrollLeft = 500, box.scrollLeft)") > 0
    assert name.bounding_box()["x"] == pytest.approx(before["x"], abs=1) and before["width"] < 200


def test_each_tap_shows_its_own_tooltip(show):
    page = show(saved("compare-layers"))
    for row in page.locator(".changes .row[data-tip]").all()[:3]:
        row.tap()
        assert page.is_visible("#tip") and page.text_content("#tip") == row.get_attribute(
            "data-tip"
        )


def test_arrow_keys_step_along_a_curve_and_the_budget_is_drawn(show):
    result = saved("sweep")
    slowest = max(result.benchmarks, key=lambda each: each.series[0].summary.p50)
    for each in result.benchmarks:
        each.case.sweep.budget_ns = slowest.series[0].summary.p50
    page = show(result)
    plot = page.locator(".tradeoff .plot").last
    line, mark = plot.locator(".median"), plot.locator(f".mark[data-tip^='{slowest.name}\\a']")
    assert "budget" in line.inner_text()
    assert line.bounding_box()["y"] == pytest.approx(mark.bounding_box()["y"] + 10, abs=1.5)
    places = []
    for _ in result.benchmarks:
        plot.press("ArrowRight")
        assert page.text_content("#tip") == plot.locator(".pointed").get_attribute("data-tip")
        places.append(plot.locator(".pointed").bounding_box()["x"])
    assert places == sorted(places) and places[0] < places[-1]


def test_a_form_has_one_colour_and_an_interval(show):
    result = saved("formats")
    for facts in (each.conversion for each in result.benchmarks[1:] if not each.error):
        facts.time_ratio_interval = 0.9 * facts.time_ratio, 1.1 * facts.time_ratio
    charts = show(result).locator(".tradeoff").all()
    pairs = "marks => marks.map(mark => [mark.textContent, mark.style.background])"
    first, second = (dict(each.locator(".plot .mark").evaluate_all(pairs)) for each in charts)
    assert first == second and len(set(first.values())) == len(first) > 1
    assert charts[0].locator(".range").count() >= len(first) - 1  # all but the original
    assert "without import torch" in charts[1].locator(".scale em").inner_text()


def failed_case():
    result = saved("suite")
    result.benchmarks[1].error, result.comparisons = "It ran out of memory.", []
    return result


def conclusive():
    result = timed([20 * MS] * 8, "/models/old/net.pt")
    result.benchmarks += timed([10 * MS] * 8, "/models/new/net.pt").benchmarks
    both = (each.name for each in result.benchmarks)
    result.comparisons = [Comparison(*both, "forward", 0.5, (0.49, 0.51), "faster")]
    result.notices = [
        Notice("drift", f"{each.name} drifted.", "Wait.") for each in result.benchmarks
    ]
    return result


def with_a_noisy_run():
    results = history([10, 30, 52])
    results[1].benchmarks[0].series[0].runs[0].samples = [n * MS for n in (5, 9, 30, 80, 200)]
    return results


@pytest.mark.parametrize(
    ("make", "sentence"),
    [
        (
            profiled,
            r"net takes 10.00 ms .* Its slowest part is block.conv \(conv\), with 50% of the time",
        ),
        (conclusive, r"new/net.pt is 2.0+x faster than old/net.pt"),
        (with_a_noisy_run, r"net became 5.20x slower at one of the runs from result 2 to .*"),
        (lambda: history([10, 10, 10]), r"Over 3 results, no change in net stands out .*"),
        (
            lambda: history([10, 5, 5, 15]),
            r"net became 3.00x slower at result 4. 1 more change is below",
        ),
        (lambda: [timed([MS]), timed([10 * MS])], "These results have too few samples .*"),
        (failed_case, r"\d+ of \d+ cases gave a result.*"),
    ],
)
def test_a_page_opens_with_its_answer_in_a_sentence(show, make, sentence):
    assert re.fullmatch(rf"{sentence}\.", show(make()).inner_text("h1"))


def test_a_failed_case_says_why(show):
    assert "It ran out of memory." in show(failed_case()).inner_text(".overview")


def test_a_notice_appears_once_and_with_short_names(show, capsys):
    said = "old/net.pt drifted. The same goes for new/net.pt. Wait."
    assert show(conclusive()).locator("#notices li").all_inner_texts() == [f"Note {said}"]
    torchbench_native.show(conclusive())
    assert capsys.readouterr().out.endswith(f"\nnote: {said}\n")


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
    page = show(profiled(), threshold_ns=2 * MS)

    def slices():
        rows = page.locator(".pie tr").all_inner_texts()
        assert page.locator(".pie path").count() == len(rows)
        return [(row.split()[1], row.split()[-1]) for row in rows]

    assert slices() == [("block.conv", "50.0%"), ("head", "30.0%"), ("other", "20.0%")]
    page.get_by_label("Threshold", exact=True).fill("4")
    assert slices() == [("block.conv", "50.0%"), ("other", "50.0%")]


def test_history_marks_the_step_and_leads_with_the_change(show):
    page = show(history([10, 10, 10, 15, 15]))
    assert page.locator(".step").all_inner_texts() == ["+50%"]
    assert page.locator(".figure").all_inner_texts() == ["1.50x slower", "15.00 ms"]


def test_dark_light_and_print(show):
    page = show(profiled())

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()
    page.reload()
    assert not is_dark()
    page.click("#theme")
    page.emulate_media(media="print")
    assert not is_dark() and not page.is_visible("#theme")


def on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    return page


def released(name):
    return torchbench_native.read(SAVED["load"].parents[1] / f"results-1c1fb8b/{name}.json")


def test_a_loads_page_has_what_the_terminal_shows(show):
    text = show(saved("load")).inner_text(".workload")
    assert all(each in text for each in ("reading the file", "plain file read", "memory:"))


def test_a_cold_start_has_one_name_for_each_phase(show):
    page = show(saved("cold"))
    assert "time to first output" in page.inner_text("#answer")
    names = page.locator(".statistics td:first-child").all_inner_texts()
    assert names[0] == "time to first output" and not {"forward", "wall"} & {*names}


def test_on_a_phone_each_row_of_statistics_names_its_phase(show):
    page = on_a_phone(show(saved("formats")))
    names = page.locator(".statistics td:first-child").all_inner_texts()
    assert len(set(names)) == len(names) > 5
    assert "differ from the ranking" in page.inner_text(".statistics")


def test_a_table_says_when_more_lies_beyond_its_edge(show):
    page = show(saved("count"))
    sign = page.locator(".layers .beyond")
    playwright.expect(sign).to_be_hidden()
    on_a_phone(page)
    playwright.expect(sign).to_contain_text("Scroll for more columns")


def test_a_sorted_count_gives_advice_that_can_be_followed(show):
    result = profiled()
    for row in result.benchmarks[0].layers:
        row.self_ns = row.total_ns = row.share = None
    page = show(result)
    page.get_by_role("button", name="MACs").click()
    assert "Unfold all" in page.inner_text(".tally")


def test_a_tap_beside_a_commits_dot_names_the_commit(show):
    result = released("bisect")
    page = on_a_phone(show(result))
    assert result.bisection.good[:7] in page.locator(".commit").all_inner_texts()
    (dot := page.locator(".commits .point").last).scroll_into_view_if_needed()
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    box, plot = dot.bounding_box(), page.locator(".commits .plot").bounding_box()
    page.touchscreen.tap(box["x"] - 8, plot["y"] + plot["height"] / 2)
    assert page.inner_text("#tip").startswith(result.bisection.bad[:7])


def test_a_double_click_zooms_to_one_layer_and_moves_nothing(show):
    page = show(profiled())
    top = "chart => chart.getBoundingClientRect().top + scrollY"
    before = page.locator(".flame").evaluate(top)
    page.dblclick(".flame [aria-label^='block.act']")
    assert page.inner_text(".zoom span") == "block.act"
    assert page.locator(".flame").evaluate(top) == before


def test_scrolling_closes_a_tooltip(show):
    page = on_a_phone(show(saved("compare-layers")))
    page.locator(".changes .row[data-tip]").first.tap()
    assert page.is_visible("#tip")
    page.evaluate("scrollBy(0, 60)")
    playwright.expect(page.locator("#tip")).to_be_hidden()


def test_the_bar_of_a_rate_that_holds_ends_at_the_bound(show):
    trial = Trial(10, 300, "holds", 0.5, 1, MS, MS, 4 * MS, (3 * MS, None), misses=0)
    result = released("capacity")
    del result.benchmarks[1:]
    found = result.benchmarks[0].capacity
    found.trials, found.bound_ns, found.headline = [trial], 6 * MS, 0
    plot = show(result).locator(".tradeoff .plot")
    bar, bound = plot.locator(".range").bounding_box(), plot.locator(".median").bounding_box()
    assert bar["y"] == pytest.approx(bound["y"], abs=1.5)


def test_a_generation_sweep_opens_with_the_first_token_and_the_rate(show):
    result = released("generate")
    (first,) = result.benchmarks[:1]
    cases = (Case("net", "generate", seq_len=length) for length in (8, 16))
    result.benchmarks = [replace(first, name=str(case), case=case) for case in cases]
    page = show(result)
    for part in ("h1", ".figure"):
        assert re.search("to the first token.* tokens/s", page.inner_text(part))
