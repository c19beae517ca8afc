import bz2
import gzip
import io
import json
import lzma
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulation import codes

from torchbench_native import UsageError, parse_observer
from torchbench_native.report.exports import pep

LOGS = Path(__file__).parent.parent / "data" / "observer-logs"


def row(value, unit="us", kind="NET"):
    fields = {"type": kind, "unit": unit, "metric": "latency", "value": value}
    return f"PyTorchObserver {json.dumps(fields)}\n"


def samples(result):
    return {each.name: each.series[0].samples for each in result.benchmarks}


@pytest.mark.parametrize("log", sorted(LOGS.glob("*.log")), ids=lambda path: path.stem)
def test_every_producers_log_gives_its_answer(log):
    answer = json.loads(log.with_suffix(".json").read_text())
    result = parse_observer(log)
    report = pep.document(result)
    assert report["data"].keys() == answer["data"].keys()
    for key, expected in answer["data"].items():
        assert {field: report["data"][key][field] for field in expected} == expected
    assert report["meta"].get("derived") == answer.get("derived")
    assert report["meta"].get("footer") == answer.get("footer")
    assert ("mislabelled_unit" in codes(result)) == ("true_unit" in answer)


CLEAN = "Starting benchmark.\n" + row("10") + row("20") + row("30")
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "logcat": CLEAN.replace("PyT", "03-01 12:00:00.123  771  771 I {tag}: PyT").encode(),
    "colour": CLEAN.replace("Observer ", "Observer\x1b[0m \x1b[1;32m")
    .replace("}", "\x1b[m}")
    .encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 be, no bom": CLEAN.encode("utf-16-be"),
    "utf-16 appended": row("10").encode() + (row("20") + row("30")).encode("utf-16-le"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "stray bytes": CLEAN.encode().replace(b"PyT", b"\xff\x00\xc3PyT"),
    "one line": CLEAN.replace("\n", "").encode(),
    "two markers": CLEAN.replace("PyTorch", "Caffe2", 1).encode(),
    "other json": (CLEAN + "My" + row("99").removeprefix("PyTorch")).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_logs_as_people_save_them(form, tmp_path):
    (tmp_path / "log").write_bytes(SAVED[form])
    result = parse_observer(tmp_path / "log")
    assert samples(result) == {"NET latency": [10, 20, 30]}
    assert not result.notices


@pytest.mark.parametrize(
    "make", [str, str.splitlines, io.StringIO, lambda t: io.BytesIO(t.encode())]
)
def test_text_lines_and_open_files(make):
    assert samples(parse_observer(make(CLEAN))) == {"NET latency": [10, 20, 30]}


@pytest.mark.parametrize(
    "damaged",
    [
        *(row(value) for value in ("nan", "inf", "1,5", "", "1e999", "0x10", True, None, [1])),
        row("1")[:40] + "\n",
        'PyTorchObserver {"type": "NET", "value": "1"}\n',
        "PyTorchObserver " + "[" * 5000 + "\n",
    ],
)
def test_damage_is_reported_by_line_and_left_out(damaged):
    result = parse_observer([row("1")] * 3000 + [damaged, row("2")])
    assert samples(result) == {"NET latency": [1] * 3000 + [2]}
    assert "1 damaged record (line 3001:" in result.notices[0].message


def test_a_whole_record_after_a_cut_one_on_the_same_line():
    result = parse_observer([row("1")[:40] + row("2")])
    assert samples(result) == {"NET latency": [2]}
    assert codes(result) == {"damaged_lines"}


def test_a_marker_inside_a_string_is_text():
    result = parse_observer([row("1", kind="PyTorchObserver x")])
    assert samples(result) == {"PyTorchObserver x latency": [1]}
    assert not result.notices


def test_the_old_nested_form():
    line = 'Caffe2Observer {"NET": {"latency": {"value": "3", "unit": "ms"}}}'
    assert samples(parse_observer([line])) == {"NET latency": [3]}


def test_units_that_cannot_be_converted_are_kept_apart():
    result = parse_observer([row("1"), row("2", "percent"), row("3", "\u00b5s")])
    assert samples(result) == {"NET latency": [1, 3], "NET latency (percent)": [2]}


def test_a_cut_off_gzip_keeps_what_came_before():
    packed = gzip.compress("".join(row(str(n)) for n in range(5000)).encode())
    result = parse_observer(io.BytesIO(packed[: len(packed) // 2]))
    found = samples(result)["NET latency"]
    assert len(found) > 1000 and found == list(range(len(found)))
    assert "cut_off_log" in codes(result)


@pytest.mark.parametrize("lines", [[], ["hello"], [row("1")[:40]]])
def test_a_log_with_nothing_in_it(lines):
    with pytest.raises(UsageError, match=r"no PyTorchObserver|Nothing usable"):
        parse_observer(lines)


@given(
    st.lists(
        st.tuples(
            st.text(st.characters(codec="utf-8"), max_size=8),
            st.floats(allow_nan=False, allow_infinity=False),
            st.sampled_from([str, float]),
            st.text(st.characters(codec="ascii", exclude_characters="\x1b"), max_size=12),
        ),
        min_size=1,
    )
)
def test_any_rows_come_back_whatever_precedes_them(rows):
    expected = {}
    for kind, value, _, _ in rows:
        expected.setdefault(f"{kind} latency", []).append(value)
    lines = [prefix + row(form(value), kind=kind) for kind, value, form, prefix in rows]
    assert samples(parse_observer(lines)) == expected


@given(st.binary(max_size=30), st.integers(0, len(row("7")) - 1))
def test_damage_never_spreads_to_other_lines(noise, position):
    hurt = row("7", kind="X").encode()
    log = (
        (row("1") * 9).encode()
        + hurt[:position]
        + noise
        + hurt[position:]
        + b"\n"
        + row("2").encode()
    )
    assert samples(parse_observer(io.BytesIO(log)))["NET latency"] == [1] * 9 + [2]


def test_mislabelled_rows_are_converted_when_pooled_with_true_ones():
    old = [row("12"), "Main run finished. Milliseconds per iter: 12. Iters per second: 83.3"]
    result = parse_observer([*old, row("12000")])
    assert samples(result) == {"NET latency": [12000, 12000]}
    assert "true_unit" not in result.benchmarks[0].series[0].observer
