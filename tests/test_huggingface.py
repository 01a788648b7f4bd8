"""Hugging Face models on the course's attention, against the same models on stock attention."""

import copy
import ctypes
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import fa_course as fa
from fa_course import huggingface, huggingface_masks
from fa_course import huggingface_repeats as repeats
from fa_course.bench import Environment
from fa_course.bench.demos import gpt2
from fa_course.bench.suites import recorded
from fa_course.bench.timing import contenders, peaks, stopwatch
from fa_course.ops.attention import ATTENTION
from fa_course.ops.prepare import prepare
from fa_course.runtime import Plan, emulate, interop
from fa_course.runtime.layout import spec_of

MODEL = "distilbert/distilgpt2"
SMALL_LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The baker opens her shop before"
NEEDS = "needs the torch extra: run `fa-course install torch`"


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason=NEEDS)


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers", reason=NEEDS)


def download(name):
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        for file in ("config.json", "model.safetensors"):
            hf_hub_download(name, file)
    except LocalEntryNotFoundError:
        pytest.skip(f"needs a network, to download {name} once")


@pytest.fixture(scope="module")
def real(transformers, torch):
    download(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation=fa.register_attention()
    )
    return model, tokenizer


@pytest.fixture
def tiny(transformers, torch):
    """Makes a small model. Its weights are large enough for a wrong mask or scale to change its logits."""

    def make(kind="gpt2", head="AutoModelForCausalLM", **settings):
        sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
        sizes |= {} if kind == "gpt2" else {"intermediate_size": 32}
        config = transformers.AutoConfig.for_model(
            kind, initializer_range=0.3, bos_token_id=0, eos_token_id=0, pad_token_id=0, **sizes, **settings
        )
        torch.manual_seed(0)
        return getattr(transformers, head).from_config(config, attn_implementation=fa.register_attention()).eval()

    return make


@pytest.fixture
def tokens(torch):
    return torch.randint(1, 50, (2, 7), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def calls(monkeypatch):
    """The (heads, kv_heads, nq, nk) of each call that reaches `fa.attention`."""
    seen = []

    def spy(q, k, v, **options):
        seen.append((q.shape[1], k.shape[1], q.shape[2], k.shape[2]))
        return fa.attention(q, k, v, **options)

    monkeypatch.setattr(huggingface, "attention", spy)
    return seen


def both(model, run, stock="eager"):
    """What `run` gives on the course's attention, and on stock attention."""
    import torch

    results = []
    for name in (stock, fa.register_attention()):
        model.set_attn_implementation(name)
        with torch.no_grad():
            results.append(run(model))
    return results[1], results[0]


def assert_close(ours, stock, tolerance=1e-5):
    assert fa.error(ours.double().cpu(), stock.double().cpu()).relative < tolerance


def assert_same_generation(model, inputs, new_tokens=3, **settings):
    settings |= {"max_new_tokens": new_tokens, "min_new_tokens": new_tokens, "do_sample": False, "pad_token_id": 0}
    settings |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    ours, stock = both(model, lambda m: m.generate(**inputs, **settings))
    assert ours.sequences.tolist() == stock.sequences.tolist()
    for pair in zip(ours.logits, stock.logits, strict=True):
        assert_close(*pair)


def test_without_torch_it_imports_and_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; import fa_course.huggingface as h; h.register_attention()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=False)
    assert result.stderr.splitlines()[-1].startswith("ImportError: This needs PyTorch")
    assert "fa-course install torch" in result.stderr.splitlines()[-1]


def test_real_logits_match(real, calls):
    model, tokenizer = real
    ids = tokenizer(PROMPT, return_tensors="pt").input_ids
    assert_close(*both(model, lambda m: m(ids).logits))
    assert calls == [(12, 12, ids.shape[1], ids.shape[1])] * 6


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_real_greedy_text_matches_with_a_cache(real, calls, cache):
    model, tokenizer = real
    inputs = tokenizer(PROMPT, return_tensors="pt")
    assert_same_generation(model, inputs, cache_implementation=cache)
    n = inputs.input_ids.shape[1]
    assert calls[0] == (12, 12, n, n) and calls[6][2] == 1 and calls[12:] == [(12, 12, 1, n + 2)] * 6


@pytest.mark.parametrize("side", ["left", "right"])
def test_real_padded_batch_is_one_call_a_layer(real, calls, side):
    model, tokenizer = real
    assert_same_generation(
        model, tokenizer([PROMPT, "Flour is"], return_tensors="pt", padding=True, padding_side=side), 2
    )
    assert len(calls) == 2 * 6


def test_smollm2_as_shipped_is_as_close_to_float32_as_stock(transformers, torch, calls):
    download(SMALL_LLAMA)
    ids = transformers.AutoTokenizer.from_pretrained(SMALL_LLAMA)(PROMPT, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(SMALL_LLAMA, attn_implementation=fa.register_attention())
    assert model.dtype == torch.bfloat16
    ours, stock = both(model, lambda m: m(ids).logits.double(), "sdpa")
    model.float().set_attn_implementation("sdpa")
    exact = model(ids).logits.detach()
    assert_close(ours, exact, 1.5 * fa.error(stock, exact).relative)
    assert ours[0, -1].argmax() == stock[0, -1].argmax() and calls == [(9, 3, ids.shape[1], ids.shape[1])] * 30


@pytest.mark.parametrize("kept", [[0, 0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0, 0], [0, 1, 1, 1, 1, 0, 0], [0] * 7])
@pytest.mark.parametrize(("kind", "head"), [("gpt2", "AutoModelForCausalLM"), ("bert", "AutoModel")])
def test_padding_at_the_ends(tiny, tokens, torch, kind, head, kept):
    mask = torch.tensor([[1] * 7, kept])
    ours, stock = both(tiny(kind, head), lambda m: m(tokens, attention_mask=mask)[0])
    assert_close(ours[mask.bool()], stock[mask.bool()])
    assert ours.isfinite().all()


def test_an_encoder_sees_every_key(tiny, tokens):
    assert_close(*both(tiny("bert", "AutoModel"), lambda m: m(tokens)[0]))


def test_several_tokens_continue_a_cache(tiny, tokens, transformers, calls):
    def run(model):
        cache = transformers.DynamicCache(config=model.config)
        model(tokens[:, :4], cache, use_cache=True)
        return model(tokens[:, 4:], cache, use_cache=True).logits

    assert_close(*both(tiny(), run))
    assert calls[-1] == (4, 4, 3, 7)


def test_grouped_heads_are_not_repeated(tiny, tokens, calls):
    assert_same_generation(tiny("llama", num_key_value_heads=2), {"input_ids": tokens})
    assert {call[:2] for call in calls} == {(4, 2)}


@pytest.mark.parametrize("setting", [{"scale_attn_weights": False}, {"scale_attn_by_inverse_layer_idx": True}])
def test_scaling_is_honoured(tiny, tokens, setting):
    assert_close(*both(tiny(**setting), lambda m: m(tokens).logits))


def test_float16(tiny, tokens):
    assert_close(*both(tiny().half(), lambda m: m(tokens).logits), tolerance=5e-3)


def test_a_model_gets_the_gradients_of_stock_attention(tiny, tokens, torch):
    def gradients(model):
        mask = torch.ones_like(tokens)
        mask[0, :2] = 0
        with torch.enable_grad():
            loss = model(tokens, attention_mask=mask).logits[:, 2:].square().mean()
            return torch.cat([one.flatten() for one in torch.autograd.grad(loss, model.parameters())])

    assert_close(*both(tiny(), gradients))


def test_a_step_with_no_lse_runs_with_gradients_on_and_refuses_backward(tiny, tokens):
    model = tiny()
    model.set_attn_implementation(fa.register_attention("masked_fp32"))
    logits = model(tokens).logits
    assert_close(logits.detach(), both(model, lambda m: m(tokens).logits)[1])
    with pytest.raises(NotImplementedError, match="gives no lse"):
        logits.sum().backward()


def test_what_no_kernel_does_is_refused(tiny, tokens, torch):
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        tiny().train()(tokens)
    with pytest.raises(TypeError, match=r"dtype=torch\.float32"):
        tiny().double()(tokens)
    with pytest.raises(ValueError, match="never stores"):
        tiny("llama")(tokens, output_attentions=True)


def test_what_a_chosen_step_cannot_do_is_refused(tiny, tokens, torch):
    for model, mask, words in (
        (tiny(), torch.tensor([[1, 1, 0, 1, 1, 1, 1]] * 2), "cannot honour"),
        (tiny(), torch.rand(2, 1, 7, 7), "adds a bias"),
        (tiny("mistral", num_key_value_heads=2, sliding_window=3), None, "sliding window"),
        (tiny("gemma2", num_key_value_heads=2, head_dim=8), None, "caps or biases"),
    ):
        assert_close(*both(model, lambda m, mask=mask: m(tokens, attention_mask=mask).logits))
        model.set_attn_implementation(fa.register_attention(step="masked_fp32"))
        with pytest.raises(ValueError, match=f"{words}.* with no step"):
            model(tokens, attention_mask=mask)


DECODERS = {
    "mistral": {"num_key_value_heads": 2, "sliding_window": 3},
    "gemma2": {"num_key_value_heads": 2, "head_dim": 8, "sliding_window": 3, "attn_logit_softcapping": 0.5},
    "deepseek_v3": {"num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16, "first_k_dense_replace": 2}
    | {"qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16},
}


@pytest.mark.parametrize(("kind", "cache"), [*((kind, "dynamic") for kind in DECODERS), ("gemma2", "static")])
def test_windows_caps_and_another_size_of_v_match_eager(tiny, tokens, torch, calls, kind, cache):
    inputs = {"input_ids": tokens, "attention_mask": padded(torch).flip(1)}
    assert_same_generation(tiny(kind, **DECODERS[kind]), inputs, cache_implementation=cache)
    assert len(calls) == 3 * 2


@pytest.mark.parametrize("side", ["left", "right"])
def test_t5_with_its_position_bias_matches_eager(transformers, torch, tokens, calls, side):
    def run(name):
        torch.manual_seed(0)
        config = transformers.T5Config(vocab_size=50, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=4)
        model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation=name).eval()
        mask = padded(torch) if side == "right" else padded(torch).flip(1)
        return model(tokens, attention_mask=mask, decoder_input_ids=tokens[:, :5]).logits.detach()

    assert_close(run(fa.register_attention()), run("eager"))
    assert len(calls) == 3


def test_vit_matches_eager(tiny, torch):
    pixels = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    assert_close(*both(tiny("vit", "AutoModel", image_size=12, patch_size=4), lambda m: m(pixels)[0]))


@pytest.mark.parametrize(
    ("kind", "flipped", "given"),
    [
        ("mistral", None, {"causal", "query_offset", "window"}),
        ("mistral", False, {"causal", "query_offset", "window", "key_lengths"}),
        ("gpt2", True, {"causal", "query_offset", "key_lengths", "attn_mask"}),
        ("bert", False, {"key_lengths"}),
    ],
)
def test_a_layer_is_one_launch_on_the_arrays_where_they_lie(tiny, tokens, torch, monkeypatch, kind, flipped, given):
    """Each call is planned again as it would be on a GPU, where nothing is converted on the way."""
    seen = []

    def spy(q, k, v, **options):
        options = {name: value for name, value in options.items() if value is not None}
        arrays = {"q": q, "k": k, "v": v} | {name: value for name, value in options.items() if torch.is_tensor(value)}
        specs = {name: spec_of(array.numpy())._replace(on_host=False) for name, array in arrays.items()}
        plan = prepare(ATTENTION, None, specs, {n: options[n] for n in options.keys() - specs}, fa.hardware.EMULATED)
        assert len(plan.launches) == 1 and not plan.workspace
        assert "attn_mask" not in specs or specs["attn_mask"].shape == (2, 1, 1, 7)
        seen.append(options.keys() - {"scale", "out"})
        return fa.attention(q, k, v, **options)

    monkeypatch.setattr(huggingface, "attention", spy)
    described = mock.Mock(wraps=huggingface_masks.describe)
    monkeypatch.setattr(huggingface_masks, "describe", described)
    mask = None if flipped is None else padded(torch).flip(1) if flipped else padded(torch)
    with torch.inference_mode():
        tiny(kind, "AutoModel", **DECODERS.get(kind, {})).half()(tokens, attention_mask=mask)
    assert seen == [given] * 2 and described.call_count == 1


def test_a_mask_that_is_edited_loses_its_description(torch, transformers):
    with torch.inference_mode():
        mask = huggingface_masks.make_mask(
            batch_size=1, q_length=3, kv_length=3, allow_is_causal_skip=False, config=transformers.LlamaConfig()
        )
        assert huggingface_masks.options_of(mask)["causal"]
        mask[0, 0, 0, 2] = mask[0, 0, 0, 0]
        assert huggingface_masks.options_of(mask).keys() == {"attn_mask"}


SEQ2SEQ = {"d_model": 32, "init_std": 0.3, "vocab_size": 50, "pad_token_id": 0, "decoder_start_token_id": 0} | {
    f"{side}_{size}": n
    for side in ("encoder", "decoder")
    for size, n in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 32))
}


def padded(torch):
    return torch.tensor([[1] * 7, [1] * 5 + [0] * 2])


def assert_as_eager(build, inputs):
    """Compare with and without padding. The model is built twice, as not every kind can be switched."""
    import torch

    models = []
    for name in (fa.register_attention(), "eager"):
        torch.manual_seed(0)
        models.append(build(name).eval())
    for mask in (None, padded(torch)):
        with torch.no_grad():
            assert_close(*(model(**inputs, attention_mask=mask)[0] for model in models))


@pytest.mark.parametrize("kind", ["bloom", "mpt", "xglm"])
@pytest.mark.parametrize("route", ["from_config", "from_pretrained", "set_attn_implementation", "config"])
def test_a_model_with_attention_of_its_own_gives_the_stock_result(tiny, tokens, transformers, tmp_path, kind, route):
    with pytest.warns(fa.FallbackWarning, match=f"(?i){kind}ForCausalLM .* never call"):
        model = tiny(kind)
    model.save_pretrained(tmp_path)

    def load(name):
        return transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation=name)

    def build(name):
        if name == "eager":
            return load(name)
        if route == "from_pretrained":
            with pytest.warns(fa.FallbackWarning, match=type(model).__name__):
                return load(name)
        if route == "set_attn_implementation":
            model.set_attn_implementation(name)
        if route == "config":
            model.config._attn_implementation = name
        return model

    assert_as_eager(build, {"input_ids": tokens})


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bigbird_pegasus", SEQ2SEQ | {"attention_type": "original_full"}),  # only its decoder calls the interface
        ("pegasus_x", SEQ2SEQ | {"block_size": 4, "num_global_tokens": 2}),
        ("nllb-moe", SEQ2SEQ | {"num_experts": 2}),  # its decoder is causal by its mask alone
        ("splinter", {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 50}),
    ],
)
def test_a_model_that_is_not_written_for_sdpa_gets_eager_masks(transformers, tokens, calls, kind, settings):
    def build(name):
        return transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(kind, **settings), attn_implementation=name
        )

    assert_as_eager(build, {"input_ids": tokens} | ({"decoder_input_ids": tokens} if "d_model" in settings else {}))
    assert calls


def test_each_part_of_a_composite_model_is_judged_alone(transformers, tokens, calls):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "initializer_range": 0.3}

    def build(name):
        config = transformers.EncoderDecoderConfig.from_encoder_decoder_configs(
            transformers.BertConfig(vocab_size=50, **sizes), transformers.RoFormerConfig(vocab_size=50, **sizes)
        )
        return transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation=name)

    with pytest.warns(fa.FallbackWarning, match="RoFormerForCausalLM"):
        assert_as_eager(build, {"input_ids": tokens, "decoder_input_ids": tokens})
    assert len(calls) == 2  # BERT's one layer, for the plain batch and for the padded one


@pytest.mark.parametrize(
    "keyword",
    [
        {"sinks": 0.0},
        {"block_indices": [0]},
        {"new_idea": False},
        {"sliding_window": 3},
        {"cu_seq_lens_k": [0, 2, 7, 14]},
    ],
    ids=lambda keyword: next(iter(keyword)),
)
def test_a_keyword_that_may_change_the_result_is_refused(tiny, tokens, keyword):
    with pytest.raises(ValueError, match=rf"LlamaAttention .*\({next(iter(keyword))}\)"):
        tiny("llama")(tokens, **keyword)


def test_keywords_that_only_pass_through_are_let_be(tiny, tokens):
    more = {"token_type_ids": tokens * 0, "labels": tokens, "output_hidden_states": True, "sinks": None}
    assert_close(*both(tiny("llama"), lambda m: m(tokens, **more).logits))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_plain_prompt_needs_no_mask(tiny, tokens, monkeypatch, kind):
    """Reading one would wait for the GPU."""
    monkeypatch.setattr(huggingface_masks, "describe", lambda *_: pytest.fail("a mask was made"))
    tiny(kind)(tokens)


def test_two_models_run_on_two_steps(tiny, tokens):
    exact, rounded = tiny(), tiny()
    stock = both(exact, lambda m: m(tokens).logits)[1]
    exact.set_attn_implementation(fa.register_attention(step="masked_fp32"))
    rounded.set_attn_implementation(fa.register_attention(step="masked"))
    assert_close(exact(tokens).logits.detach(), stock)
    assert 1e-5 < fa.error(rounded(tokens).logits.detach(), stock).relative < 5e-3  # float16's error


CELL = """
from fa_course.kernels.attention import masked_fp32

def plan(q, k, v, out, device, scale=None, causal=False, query_offset=0):
    return masked_fp32.plan(q, k, v, out, device, scale * {sharpness}, causal, query_offset)

mine = fa.step("attention", "masked_fp32").replace(name="mine", plan=plan)
model.set_attn_implementation(fa.register_attention(step=mine))
"""


def test_a_learners_step_runs_in_gpt2_and_an_edit_reaches_the_loaded_model(tiny, tokens, torch):
    model, other = tiny(), tiny()
    notebook = {"fa": fa, "model": model}
    stock = both(model, lambda m: m(tokens).logits)[1]
    unscaled = both(tiny(scale_attn_weights=False), lambda m: m(tokens).logits)[1]
    assert fa.error(unscaled, stock).relative > 0.1
    with torch.no_grad():
        exec(CELL.format(sharpness=1), notebook)
        other.set_attn_implementation(fa.register_attention(step=notebook["mine"]))
        assert_close(model(tokens).logits, stock)
        exec(CELL.format(sharpness=8**0.5), notebook)  # undoes the scale of 1 / sqrt(d)
        assert_close(model(tokens).logits, unscaled)
        assert_close(other(tokens).logits, stock)


def test_a_chosen_step_is_told_the_position_of_each_new_token(tiny, tokens, monkeypatch):
    model, offsets = tiny(), []

    def spy(*qkv, **options):
        offsets.append(options["query_offset"])
        return fa.attention(*qkv, **options)

    settings = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False}
    stock = both(model, lambda m: m.generate(tokens, **settings))[1]
    monkeypatch.setattr(huggingface, "attention", spy)
    model.set_attn_implementation(fa.register_attention(step=fa.step("attention", "masked_fp32").replace(name="mine")))
    assert model.generate(tokens, **settings).tolist() == stock.tolist()
    assert offsets[::2] == [0, 7, 8]


def test_a_step_has_one_name_that_transformers_takes(tiny, tokens):
    name = fa.register_attention(step="flash_v1")
    assert name == fa.register_attention(step="flash_v1") != fa.register_attention() == "fa_course"
    model = tiny("bert", "AutoModel")
    stock = both(model, lambda m: m(tokens)[0])[1]
    model.set_attn_implementation(name)
    assert_close(model(tokens)[0].detach(), stock)


def test_a_wrong_step_is_refused_at_once(transformers):
    with pytest.raises(ValueError, match="nonesuch"):
        fa.register_attention(step="nonesuch")
    with pytest.raises(ValueError, match="matmul"):
        fa.register_attention(step=fa.step("matmul", "naive"))


def test_every_small_mask_is_honoured_exactly_or_refused(torch, monkeypatch):
    """All 512 masks of 3 queries by 3 keys, as booleans and as floats. The float64 reference stands for the kernel."""
    monkeypatch.setattr(huggingface, "attention", lambda *qkv, **options: by_reference(torch, *qkv, **options))
    q, k, v = torch.randn(3, 1, 1, 3, 4, generator=torch.Generator().manual_seed(0))
    i, j = np.indices((3, 3))
    windows = {
        ((start <= j) & (j < stop) & (j <= i + offset)).tobytes()
        for start in range(3)
        for stop in range(4)
        for offset in range(-3, 3)
    }
    for bits in range(512):
        visible = torch.tensor([bool(bits >> n & 1) for n in range(9)]).view(1, 1, 3, 3)
        mask = visible if bits % 2 else torch.where(visible, 0.0, -torch.inf)
        expected = (q @ k.mT / 2).masked_fill(~visible, -torch.inf).softmax(-1).nan_to_num() @ v
        assert_close(by_reference(torch, q, k, v, **huggingface_masks.describe(visible, bits % 3 - 1, 2)), expected)
        if visible.numpy().tobytes() in windows:
            out, _ = huggingface.attention_forward(SimpleNamespace(), q, k, v, mask, course_step="masked_fp32")
            assert_close(out.transpose(1, 2), expected)
        else:
            with pytest.raises(ValueError, match="cannot honour"):
                huggingface.attention_forward(SimpleNamespace(), q, k, v, mask, course_step="masked_fp32")


def by_reference(torch, *qkv, step=None, out=None, **options):
    result = torch.from_numpy(fa.reference("attention", *qkv, **options)).to(qkv[0].dtype)
    return result if out is None else out.copy_(result)


@pytest.mark.parametrize(("nq", "nk", "options"), [(1, 300, {}), (9, 9, {"causal": True, "query_offset": 0})])
def test_a_repeated_call_finds_new_tensors_by_their_addresses(torch, monkeypatch, nq, nk, options):
    """The launches run on the emulator, on the host's memory at the addresses that a GPU would be given."""

    def queue(plan, memory, stream):
        specs = {**plan.inputs, **plan.outputs, **dict(enumerate(plan.workspace))}
        found = {}
        for region, spec in specs.items():
            data = (ctypes.c_char * 2**20).from_address(memory[region].pointer)
            found[region] = np.ndarray(spec.shape, spec.dtype, data, 0, spec.strides)
        emulate(plan.bind(memory | found))

    def tensors(seed):
        qkv = torch.randn(2, nk, 3, 2, 16, generator=torch.Generator().manual_seed(seed)).half()
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        return q[:, :, :nq], k, v

    monkeypatch.setattr(repeats, "gpu_device", lambda _: fa.hardware.EMULATED)
    monkeypatch.setattr(repeats, "spec_of", lambda array: spec_of(array)._replace(on_host=False))
    monkeypatch.setattr(repeats, "known", {})
    monkeypatch.setattr(interop, "stream_of", lambda _: 0)
    monkeypatch.setattr(Plan, "queue", queue)
    first, later = tensors(0), tensors(1)
    repeats.remember(repeats.kind_of(*first), *first, torch.empty(2, nq, 2, 16).half(), options)
    repeat = repeats.known[repeats.kind_of(*later)]
    assert bool(repeat.starts) == (nq == 1)
    assert_close(repeat(*later).transpose(1, 2), by_reference(torch, *later, **options), 1e-3)
    assert repeats.kind_of(later[0], later[1].contiguous(), later[2]) not in repeats.known


@pytest.fixture
def pretend_gpu(tiny, torch, monkeypatch):
    """The demonstration on a small model on the CPU, with a clock that says 1 ms."""
    model = tiny()
    monkeypatch.setattr(gpt2, "random_model", lambda: model)
    monkeypatch.setattr(gpt2, "CASES", (((2, 9), "fp32", False), ((1, 9), "fp16", True)))
    monkeypatch.setattr(gpt2, "ROUND_MS", 1.0)
    monkeypatch.setattr(contenders, "torch_ready", torch.no_grad)
    monkeypatch.setattr(peaks, "environment", lambda: Environment("Pretend", "2026-01-01T00:00:00Z"))
    monkeypatch.setattr(peaks, "measure_ceilings", lambda: None)
    monkeypatch.setattr(stopwatch, "elapsed_ms", lambda work, lead_in: float(len(work())))


def test_the_demonstration_checks_times_and_goes_stale(pretend_gpu, tmp_path, monkeypatch):
    fa.Results.of(gpt2.measure()).save(tmp_path / "demos.json")
    results = fa.load_results(tmp_path / "demos.json")
    assert not results.missing and not results.stale
    assert [(row.name, len(row.rounds)) for row in results] == [(name, 5) for name in gpt2.LABELS] * 2
    assert 0 < results["fa_course", (2, 9)].error < 1e-5
    monkeypatch.setattr(recorded, "fingerprint", lambda step: "changed")
    assert fa.load_results(tmp_path / "demos.json").stale == ["fa_course"]


def test_the_demonstration_gives_a_wrong_kernel_no_time(pretend_gpu, torch, monkeypatch):
    monkeypatch.setattr(
        huggingface, "attention", lambda *qkv, out=None, **_: by_reference(torch, *qkv, out=out)
    )  # with no mask
    results = fa.Results.of(gpt2.measure())
    assert not results
    assert all(row.failed and "relative error" in row.note for row in results.missing)


@pytest.fixture(scope="module")
def full_size(transformers, torch):
    """A random model of distilgpt2's size. Its queries and keys are scaled up, for weights as uneven as real ones."""
    if not torch.cuda.is_available():
        pytest.skip("needs a build of PyTorch that can use the GPU")
    model = gpt2.random_model()
    for block in model.transformer.h:
        block.attn.c_attn.weight.data[:, : 2 * model.config.n_embd] *= 2
    return model


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_full_size_logits_on_the_gpu(full_size, torch, calls, precision):
    ids = torch.randint(50257, (2, 1000), generator=torch.Generator().manual_seed(0)).cuda()
    model = full_size if precision == "fp32" else copy.deepcopy(full_size).half()
    assert_close(*both(model, lambda m: m(ids).logits[:, ::37]), tolerance=gpt2.TOLERANCE[precision])
    assert calls == [(12, 12, 1000, 1000)]  # the other layers repeat its launches


@pytest.mark.gpu
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 33])
def test_full_size_generation_on_the_gpu(full_size, torch, cache, padding):
    ids = torch.randint(1, 50000, (2, 150), generator=torch.Generator().manual_seed(0)).cuda()
    mask = torch.ones_like(ids)
    mask[1, :padding] = 0
    inputs = {"input_ids": ids, "attention_mask": mask}
    assert_same_generation(full_size, inputs, new_tokens=8, cache_implementation=cache)


@pytest.mark.gpu
def test_the_demonstration_on_the_gpu(full_size):
    results = fa.timing_demo("gpt2")
    assert not results.missing and not results.recorded, results
    assert [len(row.rounds) for row in results.filter("fa_course")] == [5] * len(gpt2.CASES)
