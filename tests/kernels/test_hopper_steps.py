"""`hopper` on the calls that only it takes, and the choice between it and the other steps."""

from dataclasses import replace

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import EMULATED, PROFILES
from fa_course.hardware.dtypes import DTYPES
from fa_course.kernels.attention import hopper
from fa_course.kernels.attention.parts.warpgroup_tiles import Tiles
from fa_course.ops import Case, dispatch
from fa_course.ops.attention import ATTENTION, TOLERANCES
from fa_course.runtime import GpuArray, capabilities

CALLS = [
    ((1, 3, 1, 130, 70, 8, 8), "bf16", {"causal": True, "query_offset": -20, "return_lse": True}),
    ((3, 2, 1, 40, 300, 128, 128), "bf16", {"key_lengths": [0, 300, 131], "return_lse": True}),
    ((1, 1, 1, 400, 400, 72, 72), "fp16", {"causal": True, "window": 100}),
    ((1, 1, 1, 140, 200, 192, 128), "bf16", {"causal": True}),
    ((1, 1, 1, 20, 150, 256, 200), "fp16", {}),
    ((1, 1, 1, 192, 400, 40, 40), "fp16", {"scale": 2.0}),  # it loses many bets
]


def inputs(shape, precision):
    batch, heads, kv_heads, nq, nk, d, dv = shape
    shapes = (batch, heads, nq, d), (batch, kv_heads, nk, d), (batch, kv_heads, nk, dv)
    return [np.random.default_rng(n).standard_normal(one).astype(DTYPES[precision]) for n, one in enumerate(shapes)]


def assert_right(result, arrays, precision, options):
    expected = fa.reference("attention", *arrays, **options)
    for got, wanted in zip(result, expected, strict=True) if "return_lse" in options else [(result, expected)]:
        assert fa.error(got, wanted).within(TOLERANCES[precision])


@pytest.mark.parametrize(("shape", "precision", "options"), CALLS)
def test_it_takes_the_calls_of_real_models(shape, precision, options, any_backend):
    q, k, v = inputs(shape, precision)
    for element, length in enumerate(options.get("key_lengths", ())):
        k[element, :, length:] = v[element, :, length:] = np.nan
    assert_right(fa.attention(q, k, v, step="hopper", **options), (q, k, v), precision, options)


@pytest.mark.parametrize("groups", [2, 3])
def test_two_blocks_share_an_odd_number_of_jobs(groups):
    step = fa.step("attention", "hopper").replace(settings={"tiles": Tiles(16, 16, groups, query_stages=2)})
    arrays, small = inputs((1, 3, 1, 3 * 64 * groups - 5, 400, 16, 16), "fp16"), replace(EMULATED, multiprocessors=2)
    result, trace = dispatch.trace_call(ATTENTION, step, arrays, small, causal=True)
    assert_right(result, arrays, "fp16", {"causal": True})
    assert trace.launches[0].grid == (2, 1, 1) and not trace.warnings


@pytest.mark.parametrize("head_dim", range(8, 257, 8))
def test_every_head_size_fits_shared_memory(head_dim):
    for n in (128, 4096):
        x = GpuArray.placeholder((1, 132, n, head_dim), np.float16)
        (launch,) = hopper.plan(x, x, x, x, EMULATED)
        assert launch.shared_bytes + 1024 <= EMULATED.shared_bytes_per_block  # and the barriers


def test_it_is_picked_on_hopper_alone_and_falls_back_by_name(monkeypatch):
    def runs(name, device, precision="fp16", d=64, ordinal=None):
        return dispatch.plan_case(ATTENTION, name, Case((8, 8, 2048, d)), precision, device, None, ordinal)[0].name

    assert runs("auto", EMULATED) == "hopper" and runs("auto", EMULATED, d=60) == "tuned"
    assert runs("auto", PROFILES["sm_120"]) == "tuned"
    with pytest.warns(fa.FallbackWarning, match="A100 lacks Hopper's instructions"):
        assert runs("hopper", PROFILES["sm_80"]) == "tuned"
        assert "bf16" in fa.step("attention", runs("hopper", PROFILES["sm_80"], "bf16")).precisions

    monkeypatch.setattr("fa_course.ops.prepare.backend", lambda: "gpu")
    monkeypatch.setattr(capabilities, "fragment_layout_holds", lambda ordinal: True)
    monkeypatch.setattr(capabilities.hopper, "cutlass_headers", lambda: None)
    assert runs("auto", EMULATED, ordinal=0) == "tuned"
    with pytest.warns(fa.FallbackWarning, match="CUTLASS's headers"):
        assert runs("overlapped", EMULATED, ordinal=0) == "tuned"


def test_a_copy_of_a_step_refuses_what_the_original_does():
    tma, x = fa.step("transpose", "tma"), np.ones((5, 8), np.float32)
    for copy in (
        tma.replace(swap={"THREADS": 128}),
        tma.replace(plan=lambda x, out, device: tma.planner(x, out, device)),
    ):
        with pytest.raises((ValueError, RuntimeError), match="not both multiples of 8"):
            fa.transpose(x, step=copy)


@pytest.mark.compiler
@pytest.mark.filterwarnings("error::fa_course.runtime.compiler.SerializedWarning")
@pytest.mark.parametrize(("head_dim", "precision"), [(128, "bf16"), (64, "bf16")])
def test_its_products_overlap_and_nothing_spills(head_dim, precision):
    report = fa.compiler_report(fa.step("attention", "hopper"), head_dim=head_dim, precision=precision, causal=True)
    assert not report.stack_bytes and report.count("WARPGROUP.DEPBAR") < report.count("HGMMA") / 2


def test_a_planned_launch_with_tensor_maps_runs_by_hand(any_backend):
    if fa.runtime.missing_features({"hopper"}, fa.hardware.default_device()):
        pytest.skip("needs a Hopper GPU, or none")
    x, out = np.arange(72 * 80, dtype=np.float32).reshape(72, 80), np.zeros((80, 72), np.float32)
    (launch,) = fa.step("transpose", "tma").plan(x, out)
    fa.launch(launch.kernel)[launch.grid, launch.block, 0, launch.shared_bytes](*launch.args)
    np.testing.assert_array_equal(out, x.T)
