"""The bugs that hang or corrupt a Hopper GPU, each planted in one of the course's own kernels."""

import importlib.util
import inspect

import numpy as np
import pytest

import fa_course as fa
from fa_course.kernels.common import pipeline
from fa_course.show.pipelines import schedule

FP16 = np.float16
INPUTS = {
    "transpose": [np.arange(64 * 64, dtype=np.float32).reshape(64, 64)],
    "matmul": [np.ones((128, 384), FP16), np.ones((384, 256), FP16)],
    "attention": [np.ones((1, 1, n, 16), FP16) for n in (128, 512, 512)],
    "attention_backward": [*(np.ones((1, 1, 128, 16), FP16) for _ in range(5)), np.full((1, 1, 128), 9, np.float32)],
}
TMA, MATMUL = ("transpose", "tma"), ("matmul", "wgmma")
ROLES, BACKWARD = ("attention", "warp_specialized"), ("attention_backward", "hopper")
BUGS = {
    "the wrong phase": (TMA, "wait_phase(landed, 0, 0)", "wait_phase(landed, 0, 1)", "deadlock", "waiting for phase 1"),
    "too many bytes": (TMA, "0, tile_bytes)", "0, 2 * tile_bytes)", "deadlock", "16,384.*32,768|32,768.*16,384"),
    "too few bytes": (TMA, "0, tile_bytes)", "0, tile_bytes // 2)", "barrier", "overfills phase 0"),
    "too many arrivals": (TMA, "init_barrier(landed, 0, 1)", "init_barrier(landed, 0, 2)", "deadlock", "arrival"),
    "no wait": (TMA, "wait_phase(landed, 0, 0)", "pass", "race", "may not have landed"),
    "no fence": (TMA, "proxy_fence()  # the copy", "# the copy", "race", "no proxy_fence"),
    "no fence after init": (TMA, "proxy_fence()\n", "pass\n", "race", "no proxy_fence since its init_barrier"),
    "leaving early": (TMA, "wait_tiles_out()  #", "#", "race", "ends before anyone waits"),
    "reading the sums early": (MATMUL, "finish_product(out_reg, 0)", "pass", "race", "reads `.*` while warpgroup"),
    "a stage reused early": (MATMUL, "finish_product(out_reg, 1)", "pass", "race", "product.*may still read"),
    "a stage never released": (ROLES, "release(k, tile)", "pass", "deadlock", "(?=.*thread 256).*warpgroups"),
    "too many registers": (ROLES, "= 24, 240", "= 24, 256", "deadlock", "claim_registers"),
    "no meeting": (BACKWARD, "sync_group(BOTH_CONSUMERS, CONSUMER_THREADS)  #", "#", "race|uninitialized", "product"),
}  # fmt: skip


def edited(module, old, new, folder):
    source, file = inspect.getsource(module), folder / "edited.py"
    assert old in source
    file.write_text(source.replace(old, new, 1))
    spec = importlib.util.spec_from_file_location("edited", file)
    spec.loader.exec_module(copy := importlib.util.module_from_spec(spec))
    return copy


@pytest.mark.parametrize(("which", "old", "new", "kinds", "text"), BUGS.values(), ids=BUGS)
def test_a_bug_is_named(which, old, new, kinds, text, tmp_path):
    step = fa.step(*which)
    with pytest.raises(fa.KernelError, match=f"(?s){text}") as caught:
        fa.trace_step(step.replace(plan=edited(step.module, old, new, tmp_path).plan), *INPUTS[step.ladder])
    assert caught.value.kind in kinds.split("|") and "edited.py" in str(caught.value)


def test_a_producer_that_does_not_wait_for_its_stage_is_caught(tmp_path):
    hasty = edited(pipeline, "wait_phase(ring.barriers, (EMPTY, stage), lap - 1)", "pass", tmp_path)
    with pytest.raises(fa.KernelError, match="phase 0"):
        fa.trace_step(fa.step(*ROLES).replace(swap={"fill": hasty.fill}), *INPUTS["attention"])


def test_overlap_shortens_the_order_of_events():
    steps = ("wgmma", "overlapped")
    traces = [fa.trace_step(fa.step("attention", name), *INPUTS["attention"]) for name in steps]
    plain, overlapped = (max(span.end for span in schedule(trace.events)) for trace in traces)
    assert overlapped < plain and traces[0].products == traces[1].products == 2 * 2 * 4
    assert b"PNG" in fa.show.pipeline(dict(zip(steps, traces, strict=True))).png()
