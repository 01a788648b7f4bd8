import lzma
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import cuda, float32

import fa_course as fa
from fa_course import hardware as hw
from fa_course.kernels.step import Launch
from fa_course.reports import compiling, recorded, recorded_kernels
from fa_course.reports.occupancy import blocks_allowed
from fa_course.reports.sass import MachineCode, Mix

X = np.zeros(1024, np.float32)
STEP = fa.step("attention", "coalesced")


@cuda.jit
def clumsy(x, out, n):
    tile = cuda.shared.array(256, float32)
    history = cuda.local.array(64, float32)
    t = cuda.threadIdx.x
    for i in range(n):
        history[i] = x[i] * 0.3
    tile[t] = history[t % n]
    cuda.syncthreads()
    out[t] = tile[255 - t]


@cuda.jit
def vector_copy(x, out):
    hw.store16(out, 4 * cuda.grid(1), hw.load16(x, 4 * cuda.grid(1)))


@pytest.fixture
def no_compiler(monkeypatch):
    return lambda: monkeypatch.setattr(compiling, "unavailable_reason", lambda: "there is no compiler")


@pytest.fixture
def on_file(monkeypatch, tmp_path):
    """A recorded report for STEP, in a data folder of the test's own."""
    monkeypatch.setattr(recorded, "data_dir", lambda: tmp_path)
    variant = compiling.Variant(STEP, compiling.default_case(STEP), "fp32", hw.EMULATED)
    recorded.write(STEP, {variant.key: recorded.entry_for(variant, compiling.compile_variant(variant))})


@pytest.mark.compiler
@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_a_report_finds_float64_local_memory_and_shared_memory(target):
    report = fa.compiler_report(clumsy, X, X, 5, block=(16, 16), shared_bytes=100, architecture=target)
    assert (report.stack_bytes, report.shared_bytes, report.threads_per_block) == (256, 1124, 256)
    assert report.spills > 0 and report.float64_instructions > report.count("DMUL") > 0
    assert report.hot_loop.count("DMUL") > 0 and report.hot_loop.count("BAR") == 0 and report.count("BAR") == 1


@pytest.mark.compiler
def test_full_opcodes_and_a_kernel_with_no_loop():
    report = fa.compiler_report(vector_copy, X, X, block=128)
    assert report.instructions["LDG.E.128"] == report.count("STG.128") == 1 and "LDG.E.128" in report.sass
    assert (report.float64_instructions, report.spills, report.loops, report.occupancy) == (0, 0, [], 1)
    assert fa.compiler_report(vector_copy, X, X, block=128, shared_bytes=100_000).limited_by == "shared memory"
    assert "cannot launch" in str(fa.compiler_report(vector_copy, X, X, block=128, shared_bytes=300_000))


@pytest.mark.compiler
def test_reports_stand_side_by_side_and_names_stay_text():
    both = fa.compiler_report(vector_copy, X, X, block=32, name="<script>") + fa.compiler_report(STEP)
    assert [report.name for report in both] == ["<script>", "coalesced"]
    assert "&lt;script&gt;" in both._repr_html_() and "<script>" not in both._repr_html_()
    assert str(both).splitlines()[0].split() == ["<script>", "coalesced"] and str(both).isascii()


@pytest.mark.compiler
def test_with_no_compiler_a_step_reads_its_recorded_report(on_file, no_compiler, monkeypatch):
    live = fa.compiler_report(STEP)
    no_compiler()
    report = fa.compiler_report(STEP)
    assert report.code == live.code and report.recorded and not live.recorded
    assert "Recorded report" in str(report) and "STALE" not in str(report)
    assert fa.compiler_report(STEP, shape=(1, 1, 100, 64)).code == live.code  # the very same kernel
    for missing in (fa.compiler_report(STEP, head_dim=96), fa.compiler_report(STEP, architecture="sm_80")):
        assert not missing and "Nothing is recorded" in str(missing)
    monkeypatch.setattr(recorded, "fingerprint", lambda step: "edited")
    assert fa.compiler_report(STEP).stale and "STALE" in fa.compiler_report(STEP)._repr_html_()


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\xfd7zXZ", "damaged"), (lzma.compress(b'{"format": 9, "variants": {}}'), "format 9")]
)
def test_a_bad_file_is_refused_with_the_cause(content, cause, no_compiler, monkeypatch, tmp_path):
    no_compiler()
    monkeypatch.setattr(recorded, "path_of", lambda step: tmp_path / "report")
    (tmp_path / "report").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        fa.compiler_report(STEP)


def make_fill(count, edited=False):
    @cuda.jit
    def fill(x):
        for i in hw.unroll(range(count)):
            x[i] = 1

    if edited:

        @cuda.jit
        def fill(x):
            for i in hw.unroll(range(count)):
                x[i] = 2

    return fill


@pytest.mark.compiler
def test_a_kernels_recorded_report_is_found_for_the_same_code_only(no_compiler, monkeypatch, tmp_path):
    monkeypatch.setattr(recorded_kernels, "data_dir", lambda: tmp_path)
    live = fa.compiler_report(make_fill(4), X, block=32)
    key = recorded_kernels.key_of(Launch(make_fill(4), 1, 32, 0, (X,)), hw.EMULATED)
    recorded.write_file(recorded_kernels.path(), {key: recorded_kernels.entry_for(live)})
    no_compiler()
    report = fa.compiler_report(make_fill(4), X, block=64)
    assert report.recorded and report.code == live.code and report.threads_per_block == 64
    assert not fa.compiler_report(make_fill(5), X, block=32)
    assert not fa.compiler_report(make_fill(4, edited=True), X, block=32)
    assert not fa.compiler_report(make_fill(np.int64(4)), X, block=32)
    assert not fa.compiler_report(make_fill(4), X.astype(np.float16), block=32)
    assert not fa.compiler_report(make_fill(4), X, block=32, architecture="sm_75")


def test_the_lessons_own_kernels_have_recorded_reports():
    tool = Path(__file__).parents[2] / "tools" / "record_lesson_reports.py"
    done = subprocess.run([sys.executable, tool, "--check"], capture_output=True, text=True)
    assert done.returncode == 0 and "All 0 " not in done.stdout, done.stdout + done.stderr


def test_with_no_compiler_a_learners_kernel_gets_a_message(no_compiler):
    no_compiler()
    report = fa.compiler_report(vector_copy, X, X, block=128)
    assert not report and math.isnan(report.registers * 2) and report.hot_loop.count("LDG") == 0
    assert "there is no compiler" in str(report) and "there is no compiler" in (report + report)._repr_html_()


@pytest.mark.parametrize(
    ("args", "settings", "message"),
    [
        (("padded",), {}, "fa.step"),
        ((vector_copy, X), {"block": 32}, r"compiler_report\(vector_copy, x, out, block=128\)"),
        ((vector_copy, X, X), {"block": 2048}, "1024 threads"),
        ((vector_copy, X, "out"), {"block": 32}, "out is a str"),
        ((STEP,), {"architecture": "h100"}, "sm_90"),
        ((STEP,), {"precision": "fp16"}, "runs in fp32"),
        ((STEP,), {"head_dim": 0}, "at least 1"),
        ((STEP,), {"head_dim": 64, "shape": (1, 1, 8, 64)}, "one of the two"),
    ],
)
def test_a_bad_call_names_the_fix(args, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fa.compiler_report(*args, **settings)


@pytest.mark.parametrize(
    ("target", "threads", "registers", "shared", "blocks", "limit"),
    [
        ("sm_90", 256, 33, 0, 6, "registers"),  # 33 registers take the room of 40
        ("sm_90", 128, 255, 0, 2, "registers"),
        ("sm_90", 128, 32, 57 * 1024, 3, "shared memory"),  # four would fit, but for the driver's 1 KiB each
        ("sm_90", 32, 32, 0, 32, "block slots"),
        ("sm_75", 128, 32, 32 * 1024, 2, "shared memory"),
        ("sm_89", 1024, 16, 0, 1, "threads"),
    ],
)
def test_occupancy(target, threads, registers, shared, blocks, limit):
    allowed = blocks_allowed(hw.PROFILES[target], threads, registers, shared)
    assert (min(allowed.values()), min(allowed, key=allowed.get)) == (blocks, limit)


def test_a_jump_back_from_a_slow_path_is_not_a_loop():
    lines = [
        "    S2R R0, SR_TID.X", "    @P2 BRA `(.slow)", ".outer:", "    LDG.E R1, [R2]", ".inner:",
        "    FFMA R3, R1, R1, R3", "    @P0 BRA `(.inner)", "    @P1 BRA `(.outer)", ".done:", "    EXIT", ".slow:",
        "    MUFU.RCP64H R1, R3", "    BRA `(.done)",
    ]  # fmt: skip
    code = MachineCode("\n".join(lines), 8, 0, 0)
    assert [(loop.depth, loop.mix) for loop in code.loops] == [
        (2, Mix(FFMA=1, BRA=1)),
        (1, Mix({"LDG.E": 1}, FFMA=1, BRA=2)),
    ]
    assert code.mix.float64 == 1
