"""Gradients through PyTorch, against PyTorch's own in float64."""

import subprocess
import sys
from functools import partial
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fa_course as fa
from fa_course.ops import Case, operation

torch = pytest.importorskip("torch")
DEVICE = "cpu"
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@pytest.fixture(autouse=True)
def on_the_gpu_if_marked(request, monkeypatch):
    if request.node.get_closest_marker("gpu"):
        if not torch.cuda.is_available():
            pytest.skip("needs a PyTorch that can use the GPU")
        monkeypatch.setitem(globals(), "DEVICE", "cuda")


def inputs(heads=2, kv_heads=2, nq=9, nk=9, d=16, dv=16, dtype=torch.float32, batch=2, seed=0):
    """q, k and v as a model has them: views whose heads lie side by side."""
    seeded = torch.Generator().manual_seed(seed)
    shapes = (batch, nq, heads, d), (batch, nk, kv_heads, d), (batch, nk, kv_heads, dv)
    return [torch.randn(one, generator=seeded).to(DEVICE, dtype).transpose(1, 2).requires_grad_() for one in shapes]


def eager(q, k, v, causal=False, query_offset=0, scale=None, window=None, key_lengths=None, attn_mask=None,
          softcap=None, return_lse=False):  # fmt: skip
    k, v = (one.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for one in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores if softcap is None else softcap * torch.tanh(scores / softcap)
    i, j = torch.arange(q.shape[2], device=DEVICE)[:, None] + query_offset, torch.arange(k.shape[2], device=DEVICE)
    seen = ((j <= i) | (not causal)) & (j > i - (window or 10**6))
    if key_lengths is not None:
        seen = seen & (j < torch.as_tensor(key_lengths, device=DEVICE)[:, None, None, None])
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        seen = seen & attn_mask
    elif attn_mask is not None:
        seen, scores = seen & (attn_mask > -torch.inf), scores + attn_mask.nan_to_num(neginf=0)
    alive = seen.any(-1, keepdim=True)
    scores = scores.masked_fill(~seen & alive, -torch.inf)
    out = scores.softmax(-1) * alive @ v
    return (out, scores.logsumexp(-1)) if return_lse else out


def gradients(attention, tensors, loss=None, **options):
    result = attention(*tensors, **options)
    if loss is None:
        d_out = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16()  # exact in any type
        found = torch.autograd.grad(result, tensors, d_out.to(result))
    else:
        found = torch.autograd.grad(loss(result), tensors, materialize_grads=True)
    assert [one.dtype for one in found] == [one.dtype for one in tensors]
    return tuple(one.double().cpu().numpy() for one in found)


def assert_as_pytorch(tensors, precision="fp32", attention=fa.attention, loss=None, **options):
    wide = [one.detach().double().requires_grad_() for one in tensors]
    found, expected = gradients(attention, tensors, loss, **options), gradients(eager, wide, loss, **options)
    (_, heads, nq, d), (_, kv_heads, nk, _) = tensors[0].shape, tensors[1].shape
    fewest = max(1, min(options.get("key_lengths", [nk])))
    allowed = operation("attention_backward").tolerance(precision, Case((1, heads, kv_heads, nq, fewest, d)))
    for name, ours, theirs in zip("qkv", found, expected, strict=True):
        error = fa.error(ours, theirs)
        assert error.absolute <= allowed.absolute, (name, error)
        assert error.relative <= allowed.relative or not theirs.round(9).any(), (name, error)
    return found


@pytest.mark.parametrize("precision", DTYPES)
def test_any_call_has_the_gradients_of_pytorch(precision):
    @settings(max_examples=4)
    @given(st.integers(0, 10**6))
    def run(seed):
        rng = np.random.default_rng(seed)

        def one_of(*values):
            return values[rng.integers(len(values))]

        nq, nk, d = int(rng.integers(1, 140)), int(rng.integers(2, 140)), one_of(21, 64, 80)
        options = {"scale": one_of(None, None, 0.1, -0.1), "softcap": one_of(None, None, None, 1.5)}
        if one_of(True, True, False):
            options |= {"causal": True, "query_offset": one_of(0, nk - nq, -3), "window": one_of(None, 5, 70)}
        if one_of(True, False):
            options["key_lengths"] = [int(rng.integers(2, nk + 1))]
        if kind := one_of(None, None, "boolean", "added"):
            noise = torch.tensor(rng.standard_normal((nq, nk), np.float32), device=DEVICE)
            options["attn_mask"] = noise > -1 if kind == "boolean" else noise
        tensors = inputs(2, one_of(1, 2), nq, nk, d, one_of(d, d, 32), DTYPES[precision], 1, seed)
        assert_as_pytorch(tensors, precision, **options)

    run()


@pytest.mark.gpu
def test_each_gradient_is_about_as_exact_as_the_flash_backend_s():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("the flash backend needs sm_80")
    tensors = inputs(nq=1000, nk=1000, d=64, dv=64, dtype=torch.bfloat16)
    expected = gradients(eager, [one.detach().double().requires_grad_() for one in tensors], causal=True)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        flash = gradients(torch.nn.functional.scaled_dot_product_attention, tensors, is_causal=True)
    for ours, theirs, right in zip(gradients(fa.attention, tensors, causal=True), flash, expected, strict=True):
        assert fa.error(ours, right).relative <= 2 * fa.error(theirs, right).relative


@pytest.fixture(params=["fp32", "bf16"])
def precision(request):
    return request.param


def test_one_key_leaves_q_and_k_no_say(precision):
    dq, dk, dv = assert_as_pytorch(inputs(nq=5, nk=1, dtype=DTYPES[precision]), precision, loss=torch.sum)
    assert not dq.any() and not dk.any() and (dv == 5).all()


def test_keys_that_no_query_sees_may_be_nan_and_get_zeros(precision):
    options = {"causal": True, "query_offset": 2, "key_lengths": [9, 3]}
    q, k, v = inputs(nq=4, dtype=DTYPES[precision])
    clean = assert_as_pytorch([q, k, v], precision, **options)
    with torch.no_grad():
        for one in (k, v):
            one[0, :, 6:] = one[1, :, 3:] = torch.nan
    for ours, before in zip(gradients(fa.attention, [q, k, v], **options), clean, strict=True):
        np.testing.assert_array_equal(ours, before)
    assert not any(one[0, :, 6:].any() or one[1, :, 3:].any() for one in clean[1:])


@pytest.mark.parametrize("hidden", [False, -torch.inf, torch.finfo(torch.float32).min])
def test_a_mask_may_hide_a_whole_row(precision, hidden):
    mask = torch.ones(9, 9, dtype=type(hidden), device=DEVICE).to(torch.float32 if hidden else torch.bool)
    mask[2] = mask[:, 4] = hidden
    dq = assert_as_pytorch(inputs(dtype=DTYPES[precision]), precision, attn_mask=mask)[0]
    assert dq[:, :, 2].any() == (hidden not in (False, -torch.inf))  # the lowest float weighs all keys alike


def test_no_keys_give_no_gradients(precision):
    tensors = inputs(dtype=DTYPES[precision])
    for options in ({"key_lengths": [0, 0]}, {"causal": True, "query_offset": -9}):
        assert not any(one.any() for one in gradients(fa.attention, tensors, **options))


def test_huge_values_stay_finite_in_bfloat16():
    q, k, v = inputs(dtype=torch.bfloat16)
    tensors = [q, k, (v.detach() * 1e20).requires_grad_()]
    expected = gradients(eager, [one.detach().double().requires_grad_() for one in tensors])
    assert fa.error(gradients(fa.attention, tensors), expected).relative < 1.6e-2


@pytest.mark.parametrize("nk", [1, 9])
def test_a_loss_may_use_lse(precision, nk):
    tensors = inputs(nk=nk, dtype=DTYPES[precision])
    assert_as_pytorch(tensors, precision, loss=lambda both: both[1].square().sum() / 8, return_lse=True)


def test_checkpointing_recomputes_the_same():
    def saving_memory(*tensors, **options):
        return torch.utils.checkpoint.checkpoint(fa.attention, *tensors, use_reentrant=False, **options)

    assert_as_pytorch(inputs(), attention=saving_memory, causal=True)


def test_autocast_picks_the_precision_only_for_gradients():
    tensors = [one.detach().bfloat16().float().requires_grad_() for one in inputs()]
    with torch.autocast(DEVICE, torch.bfloat16):
        assert fa.attention(*tensors).dtype == torch.bfloat16
        assert fa.attention(*(one.detach() for one in tensors)).dtype == torch.float32  # as released
        assert fa.attention(*tensors, step="tensor_cores_fp32").dtype == torch.float32  # which has no bfloat16
        assert_as_pytorch(tensors, "bf16")


def test_deterministic_mode_uses_no_atomics(monkeypatch):
    from fa_course.ops import autograd

    steps, call = [], autograd.dispatch.call
    monkeypatch.setattr(autograd.dispatch, "call", lambda *args, **more: steps.append(args[2]) or call(*args, **more))
    torch.use_deterministic_algorithms(True)
    try:
        assert_as_pytorch(inputs(dtype=torch.bfloat16), "bf16")
    finally:
        torch.use_deterministic_algorithms(False)
    assert steps == [None, "recomputed"]
    case = operation("attention_backward").make_inputs(Case((1, 1, 9, 16)), "bf16")
    assert not fa.trace_step(fa.step("attention_backward", "recomputed"), *case).atomics


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_it_compiles_as_one_graph(backend):
    def layer(q, k, v, **options):
        return fa.attention(q * 2, k / 2, v, **options)

    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    for n in (9, 12):  # the second length makes the shapes symbolic
        assert_as_pytorch(inputs(nk=n), attention=compiled, causal=True, query_offset=n - 9, key_lengths=[n, 7])


def test_a_compiled_call_runs_the_step_that_it_is_given():
    compiled = torch.compile(fa.attention, fullgraph=True, backend="aot_eager")
    tensors = [one.detach() for one in inputs()]
    for step in ("naive", fa.step("attention", "half_precision").replace(), fa.step("attention", "naive").replace()):
        torch.testing.assert_close(compiled(*tensors, step=step), fa.attention(*tensors, step=step), rtol=0, atol=0)


def test_the_small_gpt_follows_its_twin_even_inside_another_autocast():
    """There, autocast would keep its bfloat16 copies of the first weights for ever."""
    from fa_course.bench.demos import small_gpt

    def losses(attention):
        run = small_gpt.training(attention, small_gpt.story(), small_gpt.Sizes(1, 2, 1, 16, 32), rate=0.01)
        return list(map(float, islice(run, 4)))

    with torch.autocast("cpu", enabled=False):
        ours = losses(partial(fa.attention, causal=True))
    stock = losses(partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True))
    assert fa.error(ours, stock).relative < 2e-3 and ours[-1] < ours[0] - 0.5


def test_the_operators_pass_opcheck():
    from fa_course.ops import autograd

    q, k, v = inputs(kv_heads=1, dv=8)
    options = (torch.tensor([9, 4], device=DEVICE), None, True, 0, None, 5, 2.0)
    torch.library.opcheck(autograd.forward, (q, k, v, *options, None, True))
    with torch.no_grad():
        out, lse = autograd.forward(q, k, v, *options, None, True)
    torch.library.opcheck(autograd.backward, (out + 1, q.detach(), k.detach(), v.detach(), out, lse, None, *options))


def test_what_has_no_derivative_is_an_error():
    q, k, v = inputs()
    for message, tensors, options in (
        ("attn_mask needs gradients", (q, k, v), {"attn_mask": q.new_zeros(9, 9).requires_grad_()}),
        ("d is 136", inputs(d=136), {}),
        ("'padded' gives no lse", (q, k, v), {"step": "padded"}),
        ("something else", (q, k, v), {"step": fa.step("attention", "general_fp32").replace(reference=np.add)}),
        ("out is given", (q, k, v), {"out": q.new_empty(q.shape)}),
        ("pass causal=True", (q, k, v), {"window": 3}),
    ):
        with pytest.raises(ValueError, match=message):
            fa.attention(*tensors, **options)
    (dq,) = torch.autograd.grad(fa.attention(q, k, v).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        dq.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        fa.attention(torch.autograd.forward_ad.make_dual(q.detach(), q.detach()), k.detach(), v.detach())


def test_arrays_need_no_pytorch():
    code = (
        "import sys, numpy as np, fa_course as fa; x = np.ones((3, 8), 'f'); "
        "fa.attention_backward(x, x, x, x, *fa.attention(x, x, x, return_lse=True)); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
