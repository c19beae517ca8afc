from torchbench_native.api import settings
from torchbench_native.options import MODEL_GROUPS, options_in


def test_type_checkers_know_every_keyword():
    keywords = {each.name for each in options_in(*MODEL_GROUPS) if not each.only_a_flag}
    assert settings.CompareSettings.__annotations__.keys() == (keywords - {"inputs"}) | {
        "name",
        "kwargs",
        "prompt_len",
        "target",
    }


def test_an_empty_checkpoint_is_not_ignored(cli):
    assert cli("load", "--demo", "--checkpoint", "").status == 2
