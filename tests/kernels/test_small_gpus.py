"""The tensor-core steps on GPUs other than the H100."""

from dataclasses import replace

import numpy as np
import pytest

import fa_course as fa
from fa_course import reports
from fa_course.bench.suites import selection, tuning
from fa_course.hardware import PROFILES, default_device
from fa_course.kernels.attention.parts.tile_choices import shipped_tiles
from fa_course.ops import AUTO, Case, dispatch
from fa_course.ops.attention import ATTENTION
from fa_course.reports import compiling
from fa_course.runtime import GpuArray, gpu, launcher

LADDER = (
    "tensor_cores", "register_softmax", "async_pipeline", "masked", "resident_queries", "deferred_rescale", "tuned",
    "general", "split_keys", "wide_tensor_cores",
)  # fmt: skip
every_profile = pytest.mark.parametrize("device", PROFILES.values(), ids=PROFILES)


@every_profile
@pytest.mark.parametrize("head_dim", [64, 128])
def test_shared_memory_has_room_for_eight_warps(device, head_dim):
    for name in LADDER[:-1]:  # the last has static shared memory too, which only the compiler's report counts
        launch = dispatch.plan_case(ATTENTION, name, Case((1, 1, 256, head_dim)), "fp16", device)[1][0]
        assert device.blocks_that_fit(launch.shared_bytes) * launch.block // 32 >= 8, name


@pytest.mark.compiler
def test_tuned_keeps_eight_warps_and_spills_nothing(architecture):
    report = fa.compiler_report(fa.step("attention", "tuned"), architecture="sm_{}{}".format(*architecture))
    assert report.warps_per_multiprocessor >= 8 and not report.stack_bytes


@pytest.mark.parametrize("head_dim", [64, 128, 256])
@pytest.mark.parametrize("profile", ["sm_75", "sm_89"])
@pytest.mark.parametrize("name", ["general", "split_keys"])
def test_a_model_s_call_is_right_with_a_small_gpu_s_tiles(name, profile, head_dim):
    inputs, options = ATTENTION.make_inputs(Case((1, 1, 131, 70, head_dim)), "fp16"), {"causal": True, "window": 50}
    out, _ = dispatch.trace_call(ATTENTION, name, inputs, PROFILES[profile], **options)
    assert fa.error(out, fa.reference("attention", *inputs, **options)).relative < 1e-3


@pytest.mark.gpu
@every_profile
@pytest.mark.parametrize("head_dim", [64, 128])
@pytest.mark.parametrize(("name", "n_queries"), [*((name, 300) for name in LADDER), ("tuned", 100)])
def test_every_profile_s_plan_is_right_on_this_gpu(name, n_queries, head_dim, device):
    step, here = fa.step("attention", name), default_device()
    options = {"causal": True, "query_offset": 470 - n_queries} if step.takes_option("causal") else {}
    inputs = ATTENTION.make_inputs(Case((1, 2, n_queries, 470, head_dim)), "fp16")
    out = GpuArray.from_host(np.full_like(inputs[0], np.nan))
    launches = step.plan(*map(GpuArray.from_host, inputs), out, device=device, **options)
    if not here.has_tensor_cores or launches[0].shared_bytes > here.shared_bytes_per_block:
        pytest.skip(f"the plan is too much for {here.name}")
    gpu.run(launches)
    assert fa.error(out.to_host(), fa.reference("attention", *inputs, **options)).relative < 1e-3


@pytest.mark.parametrize(
    ("name", "step"),
    [("NVIDIA GeForce GTX 1650", "masked_fp32"), ("NVIDIA GeForce GTX 1660 SUPER", "masked_fp32"),
     ("NVIDIA T1000 8GB", "masked_fp32"), ("Tesla T4", "tuned"), ("NVIDIA GeForce RTX 2060", "tuned")],
)  # fmt: skip
def test_a_turing_card_without_tensor_cores_gets_the_fallback(name, step):
    card, case = replace(PROFILES["sm_75"], name=name), Case((1, 1, 256, 64))
    assert dispatch.plan_case(ATTENTION, AUTO, case, "fp16", card)[0].name == step
    if step != "tuned":
        with pytest.warns(fa.FallbackWarning, match="lacks tensor cores"):
            assert dispatch.plan_case(ATTENTION, "tuned", case, "fp16", card)[0].name == step


def test_a_t4_has_tiles_to_search_and_a_peer_that_runs(monkeypatch):
    for module in (tuning, selection):
        monkeypatch.setattr(module, "default_device", lambda: PROFILES["sm_75"])
    monkeypatch.setattr(tuning, "benchmark", lambda *args, shape, fresh: selection.select(*args, shape)[0].entries)
    names = {entry.name for entry in fa.tune(128)}
    assert {shipped_tiles(128, PROFILES["sm_75"]).name, "sdpa"} <= names and "4x32x128-2" not in names


@pytest.mark.compiler
def test_a_v100_whose_code_the_disassembler_refuses_gets_the_h100_s_report(monkeypatch):
    v100, step = replace(PROFILES["sm_75"], name="V100", compute_capability=(7, 0)), fa.step("attention", "naive")
    compile_for = compiling.compiler.cubin
    monkeypatch.setattr(compiling.compiler, "cubin", lambda *args: b"old" if args[2] < (7, 5) else compile_for(*args))
    monkeypatch.setattr(reports, "default_device", lambda: v100)
    with pytest.warns(UserWarning, match="for an H100, and not for your V100. nvdisasm could not read"):
        assert fa.compiler_report(step).architecture == "sm_90"
    assert not fa.compiler_report(step, architecture=v100)


def test_a_launch_goes_to_the_gpu_that_holds_its_arrays(monkeypatch):
    second, third = (GpuArray(256, (4,), np.dtype(np.float32), ordinal=ordinal) for ordinal in (1, 2))
    launch, used = fa.launch(fa.step("attention", "naive").kernel())[1, 32], []
    monkeypatch.setattr(launcher, "backend", lambda: "gpu")
    monkeypatch.setattr(launcher, "_run_with_numba", lambda *args: used.append(args[-1]))
    monkeypatch.setattr(gpu, "selected_ordinal", lambda: 3)
    launch(np.zeros(4), second, 1.0)
    launch(np.zeros(4), 1.0)
    assert used == [1, 3]
    with pytest.raises(ValueError, match="on GPU 1 and on GPU 2"):
        launch(second, third)
