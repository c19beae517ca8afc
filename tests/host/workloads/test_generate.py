import itertools

import pytest
import tiny_models
import torch
import transformers as hf
import workloads
from simulation import codes

import torchbench_native as tb
from torchbench_native import UsageError

MS = 1e6
FEW = {"iterations": 2, "warmup": 1}
QUICK = ("--iter", 2, "--warmup", 1, "--format", "json")


def llama(**more):
    sizes = tiny_models.LAYERS | {"num_hidden_layers": 3, "num_key_value_heads": 1}
    config = hf.LlamaConfig(**tiny_models.TEXT, **sizes, max_position_embeddings=40, **more)
    torch.manual_seed(0)
    return hf.LlamaForCausalLM(config).eval()


def samples(result, phase):
    return result.benchmarks[0].phase(phase).samples


def test_the_first_token_and_the_later_ones_are_told_apart(cli):
    words = ("generate", "workloads:stream", "--new-tokens", 5, "--prompt-len", 7, *QUICK)
    (found,) = cli(*words, "--batch-size", 2).json["benchmarks"]
    series = {each["phase"]: each["summary"] for each in found["series"]}
    assert (series["first_token"]["n"], series["next_token"]["n"]) == (2, 2 * 4)
    assert series["first_token"]["p0"] >= 30 * MS > series["next_token"]["p0"] >= 5 * MS
    first, later = (series[phase]["mean"] / 1e9 for phase in ("first_token", "output_token"))
    assert first + 4 * later == pytest.approx(series["request"]["mean"] / 1e9, rel=0.1)
    assert found["metrics"]["prompt_tokens_per_second"] == pytest.approx(2 * 7 / first)
    assert found["metrics"]["output_tokens_per_second"] == pytest.approx(2 / later)


def test_a_stall_shows_in_the_tail():
    def stalls():
        for index in itertools.count():
            yield workloads.time.sleep(0.03 if index == 7 else 0)

    gaps = samples(tb.benchmark_generation(stalls, new_tokens=10, **FEW), "next_token")
    assert [index for index, ns in enumerate(gaps) if ns >= 30 * MS] == [6, 9 + 6]


def test_a_function_that_ends_by_itself_sets_the_count_unless_one_was_asked_for():
    result = tb.benchmark_generation(workloads.async_stream, **FEW)
    assert result.benchmarks[0].settings["new_tokens"] == 4
    assert min(samples(result, "next_token")) >= 2 * MS
    with pytest.raises(
        UsageError, match="stopped after 4 tokens, but each request must generate 9"
    ):
        tb.benchmark_generation(workloads.async_stream, new_tokens=9)
    with pytest.raises(UsageError, match="returned a list"):
        tb.benchmark_generation(lambda: [1, 2, 3])


def test_a_function_is_given_the_texts_and_the_count(tmp_path):
    (tmp_path / "prompts.txt").write_text("one\ntwo words\n")
    seen = set()

    def chat(text, max_new_tokens):
        seen.add((text, max_new_tokens))
        yield from "abc"

    tb.benchmark_generation(chat, data=tmp_path / "prompts.txt", new_tokens=3, **FEW)
    assert seen == {("one", 3), ("two words", 3)}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    ("make", "values"),
    [
        (tiny_models.FAMILIES["gpt2"], 2 * 1 * 2 * 8),  # 2 x layers x heads x head size
        (llama, 2 * 3 * 1 * 8),
        (lambda: tiny_models.FAMILIES["t5"](), 2 * 1 * 2 * 8),
    ],
)
def test_cache_bytes_follow_the_formula(make, values, cache):
    model = make()
    model.generation_config.decoder_start_token_id = 0
    settings = {"prompt_len": 6, "new_tokens": 3, "batch_size": 2, "dtype": "bfloat16"}
    result = tb.predict_memory(model, cache=cache, **settings)
    assert result.benchmarks[0].metrics["kv_bytes_per_token"] == 2 * values


def test_the_end_of_a_text_is_ignored_and_the_model_is_left_alone():
    model, prompt = llama(), torch.tensor([[5, 6, 7]])
    expected = model.generate(prompt, max_new_tokens=6, min_new_tokens=6, do_sample=False)
    model.generation_config.eos_token_id = int(expected[0, 3])
    model.generation_config.do_sample, attributes, fed = True, set(vars(model)), []
    model.model.embed_tokens.register_forward_pre_hook(
        lambda _, ids: fed.append(ids[0][0].tolist())
    )
    result = tb.benchmark_generation(model, prompt, new_tokens=6, cache="static", **FEW)
    one_request = [[5, 6, 7], *([each] for each in expected[0, 3:-1].tolist())]
    assert fed[:12] == 2 * one_request and set(vars(model)) == attributes
    metrics = result.benchmarks[0].metrics
    assert metrics["kv_bytes_per_token"] == 4 * 2 * 3 * 8
    weights = 4 * sum(each.numel() for each in (*model.parameters(), *model.buffers()))
    assert metrics["memory_parts"]["weights"] == weights
    table = model.model.embed_tokens.weight.nbytes  # of which it reads one row
    assert metrics["token_bytes"] == pytest.approx(weights - table + 4 * 16 + 8 * 4 * 48, abs=32)
    products = sum(e.weight.numel() for e in model.modules() if isinstance(e, torch.nn.Linear))
    attention = 3 * 2 * 16 * 8  # over the whole static cache, in each layer
    assert metrics["token_flops"] == pytest.approx(2 * (products + attention), rel=0.01)


def test_a_prompt_beyond_the_context_is_refused_before_any_call():
    model = llama()
    model.register_forward_pre_hook(lambda *_: pytest.fail("it ran"))
    with pytest.raises(UsageError, match=r"context of 40 tokens.* prompt of 37 and 4 new"):
        tb.benchmark_generation(model, prompt_len=37, new_tokens=4)
    with pytest.raises(UsageError, match="prompt of 39 and"):
        tb.benchmark_generation(model, torch.ones(1, 39, dtype=torch.int64), new_tokens=4)


def test_prompts_from_data_are_padded_on_the_left(tmp_path):
    (model := llama(pad_token_id=0)).save_pretrained(tmp_path)
    tiny_models.PROCESSORS["bert"]().save_pretrained(tmp_path)
    (tmp_path / "prompts.txt").write_text("a\nb c d\n")
    model.name_or_path, fed = str(tmp_path), []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: fed.append(ids[0].tolist()))
    tb.benchmark_generation(model, data=tmp_path / "prompts.txt", batch_size=2, new_tokens=2, **FEW)
    assert fed[0] == [[0, 0, 2, 5, 3], [2, 6, 7, 8, 3]]


def test_an_encoder_alone_cannot_generate():
    with pytest.raises(UsageError, match="language-model head"):
        tb.benchmark_generation(tiny_models.FAMILIES["bert"](), **FEW)


def test_a_comparison_has_two_verdicts_and_says_where_the_tokens_part(cli, tmp_path):
    other = "workloads:stream@arg=first=0.005@arg=later=0.03@arg=changes_at=2"
    words = ("compare", "workloads:stream", other, "--phase", "generate", "--new-tokens", 4)
    outcome = cli(*words, "--iter", 12, "--warmup", 1, "-o", saved := tmp_path / "both.json")
    assert "for the first token, is" in outcome.out and "diverge at token 3 of 4" in outcome.out
    result = tb.read(saved)
    verdicts = [("first_token", "faster"), ("next_token", "slower")]
    assert [(each.phase, each.verdict) for each in result.comparisons] == verdicts
    assert result.comparisons[0].output_difference == {"tokens": 4, "first_different_token": 2}
    assert "outputs_differ" in codes(result)
    apart = tb.compare(*(tb.Result([each]) for each in result.benchmarks), phase="generate")
    assert [(each.phase, each.verdict) for each in apart.comparisons] == verdicts


def test_a_quantised_model_counts_its_own_bytes():
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    plain, small = llama(), llama()
    quantize_(small, Int8WeightOnlyConfig())
    result = tb.compare(plain, small, phase="generate", prompt_len=4, new_tokens=2, **FEW)
    before, after = (each.metrics["memory_parts"]["weights"] for each in result.benchmarks)
    assert after < 0.5 * before


def test_compile_reaches_the_forward_pass_with_a_static_cache(monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda what, **_: compile(what, backend=backend))
    model = llama()
    result = tb.compare(
        model, tb.Variant(model, compile=True), phase="generate", prompt_len=4, new_tokens=4, **FEW
    )
    assert graphs and "forward" not in vars(model)
    assert [each.settings["cache"] for each in result.benchmarks] == ["dynamic", "static"]
    assert result.comparisons[0].output_difference == {"tokens": 4}


def test_a_profile_has_every_token_in_it():
    result = tb.profile(llama(), phase="generate", prompt_len=4, new_tokens=5, **FEW)
    assert [each.calls for each in result.layers(path="lm_head")][-1] == 5


def test_a_token_reads_only_the_experts_that_it_is_sent_to():
    def bytes_read(experts):
        sizes = tiny_models.TEXT | tiny_models.LAYERS | {"num_key_value_heads": 1}
        config = hf.MixtralConfig(**sizes, num_local_experts=experts, num_experts_per_tok=2)
        result = tb.benchmark_generation(hf.MixtralForCausalLM(config), new_tokens=2, **FEW)
        routers = 4 * config.num_hidden_layers * experts * config.hidden_size
        return result.benchmarks[0].metrics["token_bytes"] - routers

    assert bytes_read(8) == bytes_read(2)


def test_whisper_is_not_stopped_by_its_end_token():
    model = tiny_models.whisper().eval()
    end = model.generation_config.eos_token_id
    model.proj_out.register_forward_hook(lambda *a: a[2].index_fill(-1, torch.tensor([end]), 99))
    assert len(samples(tb.benchmark_generation(model, new_tokens=4, **FEW), "next_token")) == 2 * 3
