import csv
import io

import pytest
from results_zoo import MS, NASTY, saved, timed

from torchbench_native.report import outputs
from torchbench_native.report.views.charts import tradeoffs
from torchbench_native.results.details.cases import Case, Conversion
from torchbench_native.results.model import Benchmark, Result, Run, Series


def text(result, name="table"):
    return outputs.render(result, name).decode()


def form(name, call, load, **facts):
    (benchmark,) = timed([call * MS] * 8, name).benchmarks
    benchmark.series += [
        Series(p, "ns", [Run(0, samples=[load * MS])]) for p in ("load", "after_import")
    ]
    benchmark.conversion = Conversion(time_ratio=call / 40, cold_ns=load * MS, **facts)
    return benchmark


def ranking(failed="lite"):
    wrong = Benchmark(failed, {}, [], error="Its outputs differ.", conversion=Conversion())
    quick = form("eager", 40, 100, best_for=["cold start"])
    return Result(
        [quick, form("aoti", 10, 400, best_for=["steady state"], overtakes_after=1234), wrong]
    )


def test_the_ranking_recommends_one_and_gives_the_reasons():
    shown = " ".join(text(ranking()).split())
    assert (
        shown.index("aoti 10.0 ms 4.00x")
        < shown.index("eager 40.0 ms 1.00x")
        < shown.index("lite -")
    )
    for words in (
        "Recommended: aoti",
        "eager gives its first output sooner, in 100 ms, and is ahead for about 1,200 calls",
        "outputs differ",
    ):
        assert words in shown
    rows = list(csv.DictReader(io.StringIO(text(ranking(), "csv"))))
    assert [(row["form"], row["call (ms)"]) for row in rows] == [
        ("aoti", "10.0"),
        ("eager", "40.0"),
        ("lite", ""),
    ]


def test_load_is_plotted_against_latency():
    eager, aoti = tradeoffs.of_formats(ranking())[0].blocks[-1].data["points"]
    assert aoti["x"] > 90 > 10 > eager["x"] and eager["y"] > 90 > 10 > aoti["y"]
    assert "Latency against load" in text(ranking(), "html")


def test_a_curve_for_each_thread_count():
    section, _ = tradeoffs.of_cases(saved("sweep"))
    chart = section.blocks[-1].data
    assert [line["name"] for line in chart["lines"]] == ["1 thread", "2 threads"]
    assert [label for _, label in chart["across"].ticks] == ["1", "8"]


def test_a_rate_that_was_saved_as_text():
    (benchmark,) = timed([MS]).benchmarks
    benchmark.metrics, benchmark.settings = {"calls_per_second": "12.5"}, {"batch_size": "8"}
    assert benchmark.items_per_second == 100


def test_one_column_holds_one_kind_of_ratio():
    result = saved("suite")
    rows = csv.DictReader(io.StringIO(text(result, "csv")))
    earlier = [each.ratio for each in result.comparisons if each.baseline.startswith("old.json")]
    assert [float(row["ratio"]) for row in rows if row["ratio"]] == earlier


@pytest.mark.parametrize("name", ["table", "markdown", "html", "csv"])
def test_names_stay_text(name):
    case = Benchmark(NASTY, {}, [], error=NASTY, case=Case(NASTY, "run", NASTY, host=NASTY))
    for result in (ranking(NASTY), Result([case])):
        shown = text(result, name)
        assert "\x1b" not in shown and "\n=cmd" not in shown and ",=cmd" not in shown
        assert name in ("table", "csv") or "<img src" not in shown.replace("\\<", "")
