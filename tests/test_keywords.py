import pytest
import torch

import torchbench_native as tb
from torchbench_native.keywords import as_keywords


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Try --max-time 30, or --margin 5%.", "Try max_time=30, or margin=0.05."),
        ("Raise --iter, or leave it out.", "Raise iterations=, or leave it out."),
        ("Add --device cuda:1.", "Add device='cuda:1'."),
        ("Leave --train out.", "Leave train=True out."),
        ("Leave --input out.", "Leave inputs= out."),
        ("Add --resume false to start again.", "Add resume=False to start again."),
        ("Add --checkpoint FILE.", "Add checkpoint=FILE."),
        ("Add --import acme, or not.", "Add imports=['acme'], or not."),
        ("Try --compile-mode reduce-overhead.", "Try compile_mode='reduce-overhead'."),
        ("Run `git fetch --depth 9`, with --debug.", "Run `git fetch --depth 9`."),
        ("Add --runtime openvino, which can.", "Add runtime='openvino', which can."),
        ("Try --optimizer adamw,lr=1e-6, or not.", "Try optimizer='adamw,lr=1e-6', or not."),
        ("Give --prompt-len N, or text.", "Give prompt_len=N, or text."),
        ("Write --arg NAME=VALUE.", "Write arguments={'NAME': VALUE}."),
        ("As in --input 1x8:int64:0..999.", "As in inputs='1x8:int64:0..999'."),
    ],
)
def test_flags_become_keywords(flags, keywords):
    assert as_keywords(flags) == keywords


@pytest.mark.parametrize(("typed", "meant"), [("iter", "iterations"), ("maxtime", "max_time")])
def test_a_mistyped_keyword_gets_the_right_one(typed, meant):
    with pytest.raises(tb.UsageError, match=f"Did you mean {meant}="):
        tb.benchmark(torch.nn.ReLU(), "1x2", **{typed: 5})


def test_a_name_stays_as_it_is():
    assert (
        as_keywords("a --train b needs --train.", ["a --train b"])
        == "a --train b needs train=True."
    )


def test_errors_notices_and_tables_of_the_api_name_no_flag(capsys):
    with pytest.raises(tb.UsageError, match="inputs=") as raised:
        tb.benchmark(torch.nn.Linear(2, 2))
    assert "--" not in str(raised.value)
    models = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    tb.show(tb.compare(*models, inputs="1x2", iterations=2, fail_if_slower=0.01))
    shown = capsys.readouterr().out
    assert "fail_if_slower" in shown and "--" not in shown
