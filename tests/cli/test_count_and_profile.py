import pytest

from torchbench_native import read

QUICK = ("--iter", 6, "--warmup", 2)


def test_count_states_its_units_and_a_view_does_not_narrow_the_file(cli, tmp_path):
    saved = tmp_path / "counts.json"
    outcome = cli("count", "zoo:Net", "--input", "2x8", "--top", 1, "-o", saved)
    words = " ".join(outcome.out.split())
    assert "parameters 244 976 B; 244 trainable" in words and "FLOPs 768" in words
    assert "first Linear 1 144 256 512 32" in words and "last" not in words
    assert [row.path for row in read(saved).layers()] == ["", "first", "norm", "drop", "last"]


def test_saved_profiles_compare_by_layer(cli, model_file, tmp_path):
    saved = [tmp_path / name for name in ("jit.json", "lite.json")]
    shown = cli("profile", model_file("traced.pt"), *QUICK, "--limits", "-o", saved[0]).out
    assert "overhead" in shown and "memory bandwidth" in shown and "first Linear" in shown
    assert {row.bound for row in read(saved[0]).layers()} & {"compute", "memory"}
    narrowed = cli(
        "profile",
        model_file("lite.ptl"),
        "--input",
        "2x8",
        *QUICK,
        "--format",
        "json",
        "--path",
        "*linear",
        "--threshold",
        "1ns",
        "-o",
        saved[1],
    )
    assert [row["path"] for row in narrowed.json["benchmarks"][0]["layers"]] == ["aten::linear"]

    same = cli("compare", saved[0], saved[0], "--layers", "--format", "json").json
    assert {(c["difference_ns"], c["clear"]) for c in same["comparisons"][0]["layers"]} == {
        (0, False)
    }
    across = cli("compare", *saved, "--layers")
    assert "aten::linear" in across.out and "Operators are compared" in across.message
    saved[1].write_text(narrowed.out)
    assert "only some of its layers" in cli("compare", *saved, "--layers").err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("profile", "aoti.pt2"), "cannot be inspected"),
        (("count", "aoti.pt2"), "cannot be inspected"),
        (("count", "state.pth"), "no code to run"),
        (("count", "traced.pt", "--input", "1..4x8"), "one shape"),
        (("profile", "traced.pt", "--threshold", "1"), "with its unit"),
        (("profile", "traced.pt", "--top", "0"), "1 or more"),
        (("profile", "traced.pt", "--iter", "0"), "needs calls"),
    ],
)
def test_refusals(cli, model_file, words, cause):
    outcome = cli(words[0], model_file(words[1]), *words[2:])
    assert outcome.status == 2 and cause in outcome.err
