"""The tensor-core steps on GPUs other than the H100."""

from dataclasses import replace

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import PROFILES, default_device
from fa_course.ops import AUTO, Case, dispatch
from fa_course.ops.attention import ATTENTION
from fa_course.runtime import GpuArray, gpu

LADDER = (
    "tensor_cores", "register_softmax", "async_pipeline", "masked", "resident_queries", "deferred_rescale", "tuned",
    "wide_tensor_cores",
)  # fmt: skip
every_profile = pytest.mark.parametrize("device", PROFILES.values(), ids=PROFILES)


@every_profile
@pytest.mark.parametrize("head_dim", [64, 128])
def test_shared_memory_has_room_for_eight_warps(device, head_dim):
    for name in LADDER[:-1]:  # the last has static shared memory too, which only the compiler's report counts
        (launch,) = dispatch.plan_case(ATTENTION, name, Case((1, 1, 256, head_dim)), "fp16", device)[1]
        assert device.blocks_that_fit(launch.shared_bytes) * launch.block // 32 >= 8, name


@pytest.mark.compiler
def test_tuned_keeps_eight_warps_and_spills_nothing(architecture):
    report = fa.compiler_report(fa.step("attention", "tuned"), architecture="sm_{}{}".format(*architecture))
    assert report.warps_per_multiprocessor >= 8 and not report.stack_bytes


@pytest.mark.gpu
@every_profile
@pytest.mark.parametrize("head_dim", [64, 128])
@pytest.mark.parametrize("name", LADDER)
def test_every_profile_s_plan_is_right_on_this_gpu(name, head_dim, device):
    step, here = fa.step("attention", name), default_device()
    options = {"causal": True, "query_offset": 170} if step.takes_option("causal") else {}
    inputs = ATTENTION.make_inputs(Case((1, 2, 300, 470, head_dim)), "fp16")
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
