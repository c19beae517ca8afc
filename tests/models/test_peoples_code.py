"""Code and files as people keep them."""

import pytest
import torch

MODEL = "import torch\ndef build(): return torch.nn.Linear(WIDTH, 3)\n"


def macs(cli, *words):
    return cli("count", *words, "--format", "json").json["benchmarks"][0]["counts"]["macs"]


@pytest.mark.parametrize(
    ("line", "marked"),
    [
        ("from ..sizes import WIDTH", True),
        ("from ..sizes import WIDTH", False),
        ("def width():\n from ..sizes import WIDTH\n return WIDTH", True),
        ("from project.sizes import WIDTH", True),
    ],
)
def test_a_file_inside_a_package(cli, tmp_path, line, marked):
    (inner := tmp_path / "project/nets").mkdir(parents=True)
    if marked:
        for folder in (inner, inner.parent):
            (folder / "__init__.py").touch()
    (inner.parent / "sizes.py").write_text("WIDTH = 5")
    model = MODEL.replace("WIDTH", "width()") if line.startswith("def") else MODEL
    (inner / "net.py").write_text(f"{line}\n{model}")
    assert macs(cli, f"{inner}/net.py:build", "--input", "1x5") == 15


def test_a_module_that_parses_arguments_gets_its_defaults(cli, tmp_path):
    parses = "import argparse\nflags = argparse.ArgumentParser()\nflags.add_argument({})\n"
    parses += f"WIDTH = flags.parse_args().width\n{MODEL}"
    (path := tmp_path / "net.py").write_text(parses.format("'--width', default=5"))
    assert macs(cli, f"{path}:build", "--input", "1x5") == 15
    path.write_text(parses.format("'width'"))
    outcome = cli("count", f"{path}:build", "--input", "1x5")
    assert outcome.status == 2 and "may need command-line arguments" in outcome.message


def test_an_unregistered_type_names_an_import_that_cures_it(cli, tmp_path):
    import tiny_models

    model, ids = tiny_models.FAMILIES["bert"]().eval(), torch.ones(1, 4, dtype=torch.long)
    torch.export.save(torch.export.export(model, (ids,)), path := tmp_path / "bert.pt2")
    refusal = cli("count", path).message
    assert "damaged" not in refusal
    assert macs(cli, path, "--import", refusal.split("--import ")[1].rstrip(".")) > 0
