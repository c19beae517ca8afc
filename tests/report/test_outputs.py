import csv
import io
import json
import re
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import jsonschema
import numpy as np
import openpyxl
import pyperf
import pytest
from markdown_it import MarkdownIt
from results_zoo import MS, NASTY, SAVED, history, nasty, profiled, saved, timed

from torchbench_native import UsageError, parse_observer, read, write
from torchbench_native.report import outputs
from torchbench_native.report.exports import xlsx
from torchbench_native.results.combined import combine
from torchbench_native.results.layers.views import View
from torchbench_native.results.model import Result
from torchbench_native.results.schema import schema
from torchbench_native.spec import make_spec
from torchbench_native.stats.steps import ranges_of, steps
from torchbench_native.text import inert

FIVE = [1 * MS, 2 * MS, 3 * MS, 4 * MS, 10 * MS]
EIGHT = [n * MS for n in range(1, 9)]
ODD = {
    "together": lambda: combine([(name, saved(name)) for name in SAVED]),
    "empty": lambda: Result([]),
    "no samples": lambda: timed([]),
    "one sample": lambda: timed([MS]),
    "constant": lambda: timed([MS] * 50),
    "nasty": nasty,
}


def text_of(result, name):
    return outputs.render(result, name).decode()


def workbook(result, **options):
    return openpyxl.load_workbook(io.BytesIO(outputs.render(result, "xlsx", **options)))


def records(sheet):
    header, *rows = sheet.values
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize("kind", [*SAVED, *ODD])
def test_every_result_renders_in_every_format_that_suits_it(kind):
    result = ODD[kind]() if kind in ODD else saved(kind)
    for name, output in outputs.OUTPUTS.items():
        if output.needs in (None, *outputs.held_by(result)):
            content = outputs.render(result, name)
            assert name == "xlsx" or b"\x1b" not in content
        else:
            with pytest.raises(UsageError, match="has none"):
                outputs.render(result, name)
    assert result._repr_html_().startswith("<div>")


@pytest.mark.parametrize("kind", SAVED)
def test_the_terminal_keeps_to_80_columns(kind):
    assert max(map(len, text_of(saved(kind), "table").splitlines())) <= 80


def test_a_long_name_gets_its_own_line():
    lines = text_of(profiled(leaf="x" * 30), "table").splitlines()
    assert max(map(len, lines)) <= 80 and f"    {'x' * 30} {'x' * 30}" in lines


def test_a_histogram_is_shown_only_where_the_samples_are_spread():
    two_modes = [MS] * 60 + [2 * MS] * 30
    assert f"1.000 ms \u2588{' ' * 28}\u2584 2.000 ms" in text_of(timed(two_modes), "table")
    assert "spread" not in text_of(timed(range(MS, MS + 90)), "table")


def test_report_needs_no_torch(tmp_path):
    files = [f"-o{tmp_path}/r{output.suffix}" for output in outputs.OUTPUTS.values()]
    code = "import sys; sys.modules['torch'] = None; from torchbench_native.cli.main import main; "
    command = [sys.executable, "-c", f"{code}sys.exit(main())", "report", *SAVED.values(), *files]
    subprocess.run(command, check=True, capture_output=True)
    assert len(list(tmp_path.iterdir())) == len(outputs.OUTPUTS)
    assert len(read(tmp_path / "r.json").benchmarks) == sum(len(saved(k).benchmarks) for k in SAVED)


def test_the_published_schema_is_current_and_describes_saved_files():
    published = json.loads((Path(__file__).parents[2] / "docs/result.schema.json").read_text())
    assert published["$defs"].keys() == schema()["$defs"].keys()
    for name, definition in schema()["$defs"].items():
        assert published["$defs"][name]["properties"].keys() == definition["properties"].keys()
    validator = jsonschema.Draft202012Validator(published)
    for document in [
        ODD["together"]().to_dict(),
        *(json.loads(p.read_text()) for p in SAVED.values()),
    ]:
        validator.validate(document)
    assert not validator.is_valid({"schema": 1, "benchmarks": [{"name": 3}]})


def test_the_workbook_holds_numbers_with_units_in_the_headers():
    book = workbook(timed(FIVE))
    (row,) = records(book["Summary"])
    assert (row["median (ms)"], row["mean (ms)"], row["samples"]) == (3, 4, 5)
    assert [(r["value (ms)"], r["warm-up"]) for r in records(book["Samples"])][:2] == [
        (9, True),
        (1, False),
    ]
    for sheet in book:
        assert sheet.freeze_panes == "A2" and sheet.auto_filter.ref == sheet.dimensions


def test_the_workbooks_pie_has_the_layers_over_the_threshold_and_the_rest():
    book = workbook(profiled(), threshold_ns=2 * MS)
    assert {"Summary", "Samples", "Layers", "Counts", "Conditions"} <= set(book.sheetnames)
    sheet = book["Over threshold"]
    slices = [(row["layer"], row["self (ms)"]) for row in records(sheet)]
    assert slices == [("block.conv", 5), ("head", 3), ("other", 2)]
    (pie,) = sheet._charts
    assert (pie.tagname, pie.series[0].val.numRef.f) == ("pieChart", "'Over threshold'!$D$2:$D$4")


def test_beyond_the_row_limit_the_sheet_says_what_is_left_out(monkeypatch):
    monkeypatch.setattr(xlsx, "MOST_ROWS", 5)
    sheet = workbook(timed(EIGHT))["Samples"]
    assert (
        sheet.max_row == 5 and "5 of 9 rows are left out" in sheet.cell(1, sheet.max_column).value
    )


def test_text_stays_text_in_spreadsheets():
    content = outputs.render(nasty(), "xlsx")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert not any(b"<f>" in archive.read(name) for name in archive.namelist())
    names = [row["benchmark"].strip() for row in records(workbook(nasty())["Summary"])]
    assert names == [inert(NASTY), "<r>b</r>"]
    for name in ("csv", "samples-csv"):
        assert list(csv.reader(io.StringIO(text_of(nasty(), name))))[1][0] == f"'{inert(NASTY)}"
    assert "\na;=b," in text_of(timed(FIVE, "a;=b"), "csv")


def test_csv_has_the_table_that_suits_the_result():
    (row,) = csv.DictReader(io.StringIO(text_of(timed(FIVE), "csv")))
    assert float(row["median (ms)"]) == 3
    rows = list(csv.DictReader(io.StringIO(text_of(profiled(), "csv"))))
    assert (rows[-1]["layer"], float(rows[-1]["self (ms)"])) == ("head", 3)


def test_text_stays_text_in_markdown_and_notebooks():
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(text_of(nasty(), "markdown"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "strong_open", "strong_close"}
    assert inert(NASTY).replace("@", "@\u2060") in [child.content for child in inline]
    assert not re.search(r"<img|</script|\$b\$", nasty()._repr_html_())


def test_markdown_opens_on_the_verdict_and_fits_a_comment():
    assert text_of(nasty(), "markdown").startswith("**2.00x faster**")
    many = combine([(str(index), profiled("n" * 400)) for index in range(300)])
    assert len(text_of(many, "markdown")) < 65_536


def test_pyperf_reads_its_export(tmp_path):
    write(timed(FIVE), tmp_path / "r.pyperf.json")
    benchmark = pyperf.Benchmark.load(str(tmp_path / "r.pyperf.json"))
    assert (benchmark.get_name(), benchmark.median()) == ("net forward", 0.003)
    assert benchmark.get_runs()[0].warmups == ((1, 0.009),)
    write([nasty(), *map(saved, SAVED)], tmp_path / "all.pyperf.json")
    assert len(pyperf.BenchmarkSuite.load(str(tmp_path / "all.pyperf.json"))) > len(SAVED)
    with pytest.raises(UsageError, match="above 0"):
        outputs.render(timed([0, 1]), "pyperf")


def test_the_other_exports_keep_their_readers_units():
    result = timed(EIGHT)
    rows = json.loads(text_of(result, "google-benchmark"))["benchmarks"]
    assert [row["real_time"] for row in rows] == EIGHT
    assert {"name", "cpu_time", "time_unit", "iterations", "threads"} <= rows[0].keys()
    (row,) = json.loads(text_of(result, "github-action-benchmark"))
    assert (row["value"], row["unit"], row["range"]) == (4500, "us", "\u00b1 3500")
    latency = {"value": statistics.median(EIGHT)}  # Bencher cannot say "within this run"
    assert json.loads(text_of(result, "bencher")) == {"net forward": {"latency": latency}}


def test_the_chrome_trace_nests():
    events = json.loads(text_of(profiled(), "chrome-trace"))["traceEvents"]
    assert {e["name"]: (e["ts"], e["dur"]) for e in events if e["ph"] == "X"} == {
        "(root)": (0, 10_000),
        "block": (0, 6000),
        "block.act": (0, 900),
        "block.conv": (900, 5000),
        "head": (6000, 3000),
    }


def test_planted_steps_are_found_and_noise_makes_few():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        noise = random.lognormal(0, 0.02, 30)
        found = steps(noise * np.repeat([1, 1.3, 1], 10), [0.01] * 30)
        assert found[10] == pytest.approx(1.3, rel=0.08) and found[20] < 0.85
        alarms += bool(steps(noise, [0.01] * 30))
    assert alarms <= 5


@pytest.mark.parametrize(
    ("levels", "errors", "found"),
    [
        ([10, 10, 10, 20, 10], [0] * 5, {3, 4}),
        ([10, 13, 17, 22, 29], [0] * 5, {1, 2, 3, 4}),
        ([10, 10, 14], [0, 0, 0.7], set()),
    ],
)
def test_steps_in_a_short_history(levels, errors, found):
    assert set(steps(levels, errors)) == found


def test_the_range_of_a_step_holds_it():
    """The level rises by 20% at index 4, in runs of which some are far noisier than others."""
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        errors = random.choice([0.02, 0.06, 0.3], 7)
        levels = np.repeat([1, 1.2], [4, 3]) * random.lognormal(0, errors / 2)
        if ranges := ranges_of(steps(levels, errors), levels, errors):
            held.append(any(first <= 4 <= last for first, last in ranges.values()))
    assert len(held) > 100 and np.mean(held) >= 0.95


def test_a_step_that_cannot_be_placed_is_given_as_a_range():
    results = history([10, 10, 10, 30, 20, 20])
    results[3].benchmarks[0].error = "It crashed."
    whole = combine([(f"r{i}", r) for i, r in enumerate(results)])
    for name in ("table", "markdown", "html"):
        assert "at one of the runs from r3 to r4" in text_of(whole, name)


def test_an_incomplete_result_is_no_step_and_no_export():
    results = history([10, 10, 30])
    results[-1].benchmarks[0].error = "It crashed."
    shown = text_of(combine([(f"r{i}", r) for i, r in enumerate(results)]), "table")
    assert "change" not in shown and "Incomplete: It crashed." in shown
    with pytest.raises(UsageError, match="incomplete"):
        outputs.render(results[-1], "bencher")


def test_the_newest_result_is_never_the_one_left_out():
    nights = combine([(f"night{i}", timed(EIGHT)) for i in range(50)])
    assert "| night49: net" in text_of(nights, "markdown")
    assert "Histogram of night49" in text_of(nights, "html")


def test_a_logs_figures_are_the_same_in_every_format():
    logs = Path(__file__).parents[1] / "data/observer-logs"
    mislabelled, summarised = (
        parse_observer(logs / f"{name}.log") for name in ("speed_2019_mislabelled", "summary_info")
    )
    assert "**42.00 ms**" in text_of(mislabelled, "markdown") and ",42.0," in text_of(
        mislabelled, "csv"
    )
    assert "**3.000 ms**" in text_of(summarised, "markdown") and ",3.0," in text_of(
        summarised, "csv"
    )


def test_a_narrowed_result_gets_no_pie_and_cut_changes_still_add_up():
    narrowed = profiled().narrowed(View(top=1))
    assert "Over threshold" not in workbook(narrowed).sheetnames
    result = nasty()
    result.comparisons[0].layers *= 20
    assert "| 8 more rows |  |  | -8.000 |  |\n| total |  |  | -20.000 |" in text_of(
        result, "markdown"
    )


def test_exports_name_a_benchmark_the_same_whatever_it_is_reported_with():
    together = combine([("a.json", timed(EIGHT)), ("b.json", timed(EIGHT, "other"))])
    assert list(json.loads(text_of(together, "bencher"))) == ["net forward", "other forward"]


def test_history_is_in_order_of_time_and_only_of_like_benchmarks():
    results = history([10, 10, 10, 15, 15, 30])
    results[-1].benchmarks[0].settings = {"inputs": "a larger batch"}
    shown = text_of(combine([(f"r{i}", r) for i, r in enumerate(results)][::-1]), "table")
    rows = shown.partition("history of net, forward\n")[2].splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["r0", "r1", "r2", "r3", "r4"]
    assert ["change: +50%" in row for row in rows] == [False, False, False, True, False]


def test_a_failed_render_costs_neither_the_measurement_nor_the_other_files(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(xlsx, "render", lambda *_: 1 / 0)
    log = Path(__file__).parents[1] / "data/observer-logs/load.log"
    outcome = cli("parse", log, "-o", tmp_path / "r.xlsx", "-o", tmp_path / "r.md")
    assert outcome.status == 2 and "NET latency" in outcome.out and (tmp_path / "r.md").exists()
    assert read(re.search(r"saved in (\S+),", outcome.err)[1]).summary.n == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("run", "--demo", "-o", "r.trace.json"), "is for layer times"),
        (("count", "--demo", "--format", "pyperf"), "is for samples"),
        (("run", "--demo", "-o", "missing/r.html"), "cannot be written"),
        (("report",), "No result was named"),
        (("report", SAVED["run"], "--top", "3"), "no layers"),
        (("report", SAVED["run"], "-o", SAVED["run"]), "one of the inputs"),
    ],
)
def test_refusals_come_before_measuring(cli, words, cause):
    outcome = cli(*words)
    assert (outcome.status, outcome.out) == (2, "") and cause in outcome.err


def test_a_secret_argument_is_not_recorded():
    arguments = {"token": "hf_abc", "api_key": "xyz", "pad_token_id": 3}
    recorded = make_spec("zoo:Net", arguments=arguments).source.settings()["arguments"]
    assert recorded == "token=(hidden), api_key=(hidden), pad_token_id=3"
