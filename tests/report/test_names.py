from results_zoo import MS, timed

from torchbench_native.report.views.names import Names, notices_of
from torchbench_native.results.combined import combine
from torchbench_native.results.notices import Notice


def test_only_a_leading_path_is_cut():
    for name, short in {
        "/srv/nets/m.py:build at origin/main (5b35d48)": "m.py:build at origin/main (5b35d48)",
        "tests/test_speed.py::test_it[org/name]": "test_speed.py::test_it[org/name]",
        "hf://org/name@data=a/b.txt": "name@data=a/b.txt",
    }.items():
        assert Names(timed([MS], name)).short(f"{name} is slow.") == f"{short} is slow."


def test_merged_notices_do_not_lend_each_other_their_figures():
    results = {"runs/a.json": timed([MS], "x"), "runs/b.json": timed([MS], "y")}
    for result, shift in zip(results.values(), ("+6%", "-60%"), strict=True):
        result.notices = [Notice("drift", f"{result.benchmarks[0].name} drifted by {shift}.")]
    (notice,) = notices_of(combine([*results.items()]))
    said = "a.json: x drifted by +6%. The same goes for b.json: y, with other figures."
    assert notice.message == said
