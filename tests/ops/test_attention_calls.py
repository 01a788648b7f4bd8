"""How `fa.attention` treats its arguments, and which step it runs."""

from dataclasses import replace

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import PROFILES
from fa_course.kernels.common.layout_probe import assumed_layout, layout_probe
from fa_course.ops import dispatch
from fa_course.ops.attention import ATTENTION
from fa_course.runtime import GpuArray, capabilities

X = np.random.default_rng(0).standard_normal((2, 5, 8), np.float32)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"q": X.astype(complex)}, TypeError, "q holds complex"),
        ({"k": [["a"]]}, TypeError, "k holds text"),
        ({"k": None}, TypeError, "k holds object"),
        ({"v": [[1], [1, 2]]}, ValueError, "v is not a rectangular"),
        ({"q": X[0, 0]}, ValueError, "q has shape .* two axes"),
        ({"v": X[:, :3]}, ValueError, "v has shape .* same shape"),
        ({"q": X[..., :4]}, ValueError, "same last axis"),
        ({"q": np.ones((3, 5, 8))}, ValueError, "3 heads and k has 2"),
        ({"q": X.astype(float) * 1e300}, ValueError, "range of float32"),
        ({"scale": np.nan}, ValueError, "scale is nan"),
        ({"scale": "1"}, TypeError, "scale is '1'"),
        ({"causal": "no"}, TypeError, "causal is a str"),
        ({"causal": True, "query_offset": 0.5}, TypeError, "query_offset is 0.5"),
        ({"query_offset": 1}, ValueError, "pass causal=True"),
        ({"step": "fast"}, ValueError, "no such step: use one of naive"),
        ({"step": "naive", "causal": True}, ValueError, "does not take causal=True: use step='masked_fp32'"),
        ({"step": "async_pipeline", "k": X[:1], "v": X[:1]}, ValueError, "fewer heads than q: use step='hopper'"),
        ({"step": "padded", **dict.fromkeys("qkv", np.ones((2, 129)))}, ValueError, "d = 129 .*use step="),
        (dict.fromkeys("qkv", np.ones((2, 1025))), ValueError, "more than 1024"),
    ],
)
def test_a_bad_call_names_its_argument(changes, kind, message):
    with pytest.raises(kind, match=message):
        fa.attention(**{"q": X, "k": X, "v": X, **changes})


def test_a_bad_out_is_left_untouched():
    memory = np.full((3, 5, 8), 7, np.float32)
    outs = {"shape": memory, "type": memory[:2].view(np.int32), "overlaps q": memory[1:]}
    outs["read-only"] = np.broadcast_to(memory[2], (2, 5, 8))
    for message, out in outs.items():
        with pytest.raises((ValueError, TypeError), match=f"out .*{message}"):
            fa.attention(memory[:2], X, X, out=out)
    assert (memory == 7).all()


def test_out_may_be_strided():
    out = np.zeros((8, 5, 2), np.float32).T
    assert fa.attention(X, X, X, out=out) is out
    np.testing.assert_array_equal(out, fa.attention(X, X, X))


def test_cpu_tensors_give_tensors_and_match_pytorch():
    torch = pytest.importorskip("torch")
    q, k = torch.tensor(X), torch.tensor(X[:1, :4])
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, k, is_causal=True, scale=0.2, enable_gqa=True)
    torch.testing.assert_close(fa.attention(q, k, k, causal=True, scale=0.2), expected)
    with pytest.raises(ValueError, match="x needs gradients, which this call cannot give"):
        fa.softmax(q.requires_grad_())


def test_the_input_picks_the_precision():
    half = X.astype(np.float16)
    assert fa.attention(half, half, half).dtype == np.float16
    assert fa.attention(half, X, half).dtype == np.float32
    assert fa.attention(half, half, half, step="naive").dtype == np.float32


@pytest.mark.parametrize(("step", "options"), [("async_pipeline", {}), ("masked", {"causal": True}), ("tuned", {})])
def test_without_tensor_cores_the_call_warns_and_falls_back(step, options):
    old = replace(PROFILES["sm_75"], name="GTX 1080", compute_capability=(6, 1), shared_bytes_per_block=48 * 1024)
    half = np.tile(X, 16).astype(np.float16)
    with pytest.warns(fa.FallbackWarning, match="GTX 1080 lacks tensor cores"):
        result, trace = dispatch.trace_call(ATTENTION, step, (half, half, half), old, **options)
    assert result.dtype == np.float16 and trace.mmas == 0
    assert fa.error(result, fa.reference("attention", half, half, half, **options)).relative < 1e-3


def test_with_another_fragment_layout_only_steps_that_assume_it_fall_back(monkeypatch):
    monkeypatch.setattr(capabilities, "fragment_layout_holds", lambda ordinal: False)
    call = ("fp16", [X.shape] * 3, {}, PROFILES["sm_90"], 0)
    assert dispatch.pick(ATTENTION, "tensor_cores", *call).name == "tensor_cores"
    with pytest.warns(fa.FallbackWarning, match="fragment layout"):
        assert dispatch.pick(ATTENTION, "register_softmax", *call).name == "half_precision"


def test_the_layout_probe_finds_the_emulators_layout():
    found = np.zeros((2, 32, 8), np.float32)
    fa.trace(layout_probe)[1, 32](found)
    assert (found == assumed_layout()).all() and sorted(found[0].flat) == list(range(256))


@pytest.mark.parametrize("index", [1, (None, slice(1, 3)), (slice(None), slice(None, None, -2), 3), (-1, slice(2, 9))])
def test_a_gpu_array_slices_as_numpy_does(index):
    host, gpu = X[index], GpuArray(X.ctypes.data, X.shape, X.dtype)[index]
    assert (gpu.shape, gpu.pointer, gpu.contiguous) == (host.shape, host.ctypes.data, host.flags.c_contiguous)
    assert gpu.span == np.lib.array_utils.byte_bounds(host)
