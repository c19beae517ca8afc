import pytest

from torchbench_native import UsageError
from torchbench_native.spec import make_spec


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("nowhere:net", "cannot be imported"),
        ("zoo:nothing", "has no nothing"),
        ("torch.nn:Linear", "--arg"),
    ],
)
def test_factories_that_cannot_be_used(model, cause):
    with pytest.raises(UsageError, match=cause):
        make_spec(model).loader().load()


def test_two_files_of_one_name_are_two_modules(tmp_path):
    for width in (3, 5):
        (folder := tmp_path / str(width)).mkdir()
        (folder / "twin.py").write_text(
            f"import torch\ndef make(): return torch.nn.Linear({width}, 1)"
        )
        assert make_spec(f"{folder}/twin.py:make").loader().load().in_features == width
