"""No secret reaches a result, a name or an error, and ordinary values stay readable."""

import json
from dataclasses import dataclass

import pytest
import torch

import torchbench_native as tb
from torchbench_native import redaction
from torchbench_native.spec import make_spec


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_known", set())


@dataclass
class Login:
    user: str
    password: str


def recorded(**arguments):
    return make_spec("zoo:Net", arguments=arguments).source.settings()["arguments"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": 7315},
        {"api_keys": ["7315"]},
        {"token": b"7315"},
        {"tokens": ["7315"]},
        {"token_value": "7315"},
        {"url": "https://me:a7/315@example.invalid/w"},
        {"aws_access_key_id": "7315"},
        {"options": {"client": [{"secret": 7315}]}},
        {"options": '{"token": "7315", "anonymous": false}'},
        {"headers": [("Authorization", "Basic 7315")]},
        {"words": ["--token", "7315"]},
        {"url": "https://me:73@15@example.invalid/w"},
        {"url": "https://7315@example.invalid/w"},
        {"urls": ["s3://bucket/w?X-Amz-Signature=7315&part=1"]},
        {"dsn": "host=db;Pwd=7315"},
        {"login": Login("me", "7315")},
        {"other": "hf_" + "a" * 34},
    ],
    ids=str,
)
def test_an_argument_is_hidden_whatever_its_form(arguments):
    shown = recorded(**arguments)
    assert "(hidden)" in shown and "15" not in shown and "aaa" not in shown


def test_other_arguments_are_kept():
    plain = {"pad_token": 0, "max_new_tokens": 1024, "use_auth_token": True, "sizes": {"a": (1, 2)}}
    plain |= {"url": "https://example.invalid/w?part=1", "dtype": torch.half}
    plain |= {"mirror": "https://example.invalid:80/w@main", "token_ids": [1, 2]}
    assert recorded(**plain) == ", ".join(f"{name}={value!r}" for name, value in plain.items())


@pytest.mark.parametrize(
    "text",
    [
        "query=1x4:float32, key=1x4:float32, token=1x1:int64",
        "Missing key: fc.bias",
        "unexpected token: ]",
    ],
)
def test_ordinary_messages_are_kept(text):
    assert redaction.redacted(text) == text


def test_a_secret_of_the_environment_is_hidden_in_errors(monkeypatch):
    monkeypatch.setenv("SOME_SERVICE_TOKEN", "not-a-real-one")
    assert str(tb.ModelError("It refused not-a-real-one.")) == "It refused (hidden)."


def test_a_keyword_input_is_hidden():
    result = tb.benchmark(lambda x, token: x, torch.ones(2), 1, kwargs={"token": "swordfish"})
    assert result.benchmarks[0].settings["inputs"] == "2:float32, token=(hidden)"


def test_names_and_errors_in_every_output(cli, tmp_path, monkeypatch):
    """The error is cut off at 300 characters, which is in the middle of the secret."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(
        "def build(options):\n"
        "    calls = iter(range(6))\n"
        "    def model(x):\n"
        "        if next(calls, None) is None:\n"
        "            raise ValueError('x' * 290 + options['secret'])\n"
        "        return x\n"
        "    return model\n"
    )
    model = "net.py:build@arg=options=" + json.dumps({"secret": "swordfish-swordfish"})
    files = [f"r.{suffix}" for suffix in ("json", "md", "html", "csv", "txt")]
    flags = "--input=1x2", "--iter=20", "--warmup=0", "--processes=1", "--debug"
    outcome = cli("compare", model, model, *flags, *(f"-o{each}" for each in files))
    assert outcome.status == 3 and "Traceback" in outcome.err
    for text in (outcome.out, outcome.err, *((tmp_path / each).read_text() for each in files)):
        assert "hidden" in text and "sword" not in text


@pytest.mark.parametrize("flag", ["--arg=token:swordfish", "--hub-token=swordfish"])
def test_a_mistyped_flag_is_not_repeated(cli, flag):
    outcome = cli("run", "zoo:Net", flag)
    assert outcome.status == 2 and "swordfish" not in outcome.err
