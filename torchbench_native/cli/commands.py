"""Every command: the question that it answers, its examples, and its main flags."""

import importlib
from types import ModuleType
from typing import NamedTuple

from torchbench_native.cli.parser import Parser

PROGRAM = "torchbench-native"
_INPUT = "--input 1x3x224x224"


class Command(NamedTuple):
    """The help entry of a command.

    The command's module in this folder defines `execute`, and `add_flags` if it has flags.
    """

    question: str
    examples: tuple[str, ...]
    main_flags: str = ""


COMMANDS = {
    "run": Command(
        "How long does a call take?",
        (f"model.pt {_INPUT}", "hf://distilbert/distilgpt2", "-- python train.py"),
        "demo input batch-size data device dtype compile threads max-time output",
    ),
    "load": Command(
        "How long does it take to load?",
        ("model.pt --iter 20", f"model.pt --cold {_INPUT}"),
        "demo cold input iter device report-pep output",
    ),
    "generate": Command(
        "How fast does a language model generate?",
        ("hf://distilbert/distilgpt2", "hf://ORG/NAME --prompt-len 128,512 --new-tokens 64"),
        "prompt-len new-tokens batch-size data cache device dtype compile output",
    ),
    "train": Command(
        "How long is a training step, and does it wait for data?",
        ("torchvision://resnet50 --batch-size 16", "model.py:build --data model.py:loader"),
        "input batch-size data optimizer loss autocast device compile output",
    ),
    "memory": Command(
        "What fits in memory?",
        ("torchvision://vit_b_16 --train --limit 8GiB", "hf://ORG/NAME --new-tokens 512"),
        "limit verify train new-tokens input batch-size seq-len device dtype output",
    ),
    "compare": Command(
        "Is B really faster than A?",
        (
            f"old.pt new.pt {_INPUT}",
            '"python train.py" "python train.py --workers 4"',
            "model.py:build --against main --fail-if-slower 5%",
        ),
        "demo against fail-if-slower layers phase input data device threads max-time output",
    ),
    "bisect": Command(
        "Which commit slowed it?",
        (f"model.py:build --good v1.2 {_INPUT}", "--good v1.2 -- python train.py"),
        "good bad setup phase input device max-time output",
    ),
    "profile": Command(
        "Where do the time and the memory go?",
        (f"model.pt {_INPUT} --top 10", "-o profile.html -- python train.py"),
        "demo phase input step by top depth device output",
    ),
    "tune": Command(
        "What makes it faster?",
        ("hf://ORG/NAME --data texts.txt", "model.py:build --phase train", "-- python train.py"),
        "phase input data exact keep device max-time output",
    ),
    "count": Command(
        "How many parameters and multiply-adds does it have?",
        (f"model.pt {_INPUT}", "hf://distilbert/distilgpt2 --by operator"),
        "demo input by top depth device output",
    ),
    "trace": Command(
        "What does the timeline look like?",
        (f"model.pt {_INPUT}", "model.py:build --data model.py:loader"),
        "demo tb-log-dir input data device train output",
    ),
    "formats": Command(
        "Which runtime and precision should I ship?",
        (f"model.py:build {_INPUT}", "hf://ORG/NAME --also int8 --data texts.txt"),
        "demo only also keep input data device output",
    ),
    "capacity": Command(
        "How many requests can it serve?",
        ("model.onnx --within p99=50ms", f"model.pt {_INPUT} --rate 10,20"),
        "demo within rate replicas max-batch input max-time output",
    ),
    "suite": Command(
        "How do many models and settings perform?",
        ("suite.toml -o tonight.json", "suite.toml --baseline old.json --fail-if-slower 10%"),
        "resume baseline against fail-if-slower output",
    ),
    "parse": Command(
        "What do the PyTorchObserver lines in a log say?",
        ("device.log", "first.log second.log --format pep"),
        "format output",
    ),
    "report": Command(
        "What does a trace say? How do I share a result?",
        (
            "step.pt.trace.json.gz",
            "result.json -o result.html",
            "monday.json tuesday.json -o history.html",
        ),
        "by top format output",
    ),
    "doctor": Command("Does it work on this machine?", ("", "--device cuda"), "device"),
    "build": Command("How do I compile the timer before its first use?", ("",)),
}


def module_of(name: str) -> ModuleType:
    return importlib.import_module(f"torchbench_native.cli.{name}")


def parser_of(name: str) -> Parser:
    module, command = module_of(name), COMMANDS[name]
    parser = Parser(f"{PROGRAM} {name}", module.__doc__)
    parser.examples, parser.main_flags = command.examples, command.main_flags.split()
    parser.commands_with = _commands_with
    if hasattr(module, "add_flags"):
        module.add_flags(parser)
    parser.add_argument("--debug", action="store_true", help="show tracebacks")
    parser.set_defaults(command=name)
    return parser


def _commands_with(flag: str) -> list[str]:
    return [name for name in COMMANDS if flag in parser_of(name).names]
