"""What holds for every step of every ladder. A new step gets these tests from its line in its ladder."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fa_course as fa
from fa_course import ops
from fa_course.hardware import PROFILES
from fa_course.kernels.step import round_up
from fa_course.ops import dispatch
from fa_course.ops.prepare import choose_step, obstacle_to
from fa_course.reports.compiling import default_case

STEPS = [step for operation in ops.operations().values() for step in operation.steps.values()]
IN_EACH_PRECISION = [(step, precision) for step in STEPS for precision in step.precisions]
SIZES = st.sampled_from([1, 2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]) | st.integers(1, 140)


def label(value):
    return f"{value.ladder}.{value.name}" if isinstance(value, fa.Step) else None


def assert_right(operation, case, precision, inputs, result):
    error = fa.error(result, operation.reference(*inputs, **case.options))
    assert error.within(operation.tolerance(precision, case)), (case, error)


@pytest.mark.parametrize(("step", "precision"), IN_EACH_PRECISION, ids=label)
def test_it_is_right_on_any_shape_and_raises_no_alarm(step, precision):
    """The sanitizer is on, so this also shows that no step races or reads what it should not."""
    operation = ops.operation(step.ladder)
    models = [case for case in operation.check_cases if operation.takes(step, case)]

    @settings(max_examples=2 if step.file else 5)
    @given(st.data())
    def run(data):
        model = data.draw(st.sampled_from(models))
        shape = tuple(n if n <= 8 else data.draw(SIZES) for n in model.shape)
        if step.beside_plan("obstacle"):  # rows of whole vectors, or its fallback would run
            shape = (*shape[:-2], *(round_up(n, 8) for n in shape[-2:]))
        case = ops.Case(shape, model.options)
        try:
            assume(operation.takes(step, case))
        except ValueError:  # such as an odd length where pairs are needed
            assume(False)
        inputs = operation.make_inputs(case, precision, seed=data.draw(st.integers(0, 1000)))
        result, trace = dispatch.trace_call(operation, step.name, inputs, **case.options)
        assert_right(operation, case, precision, inputs, result)
        assert not trace.warnings

    run()


@pytest.mark.parametrize("step", STEPS, ids=label)
def test_it_fits_a_t4(step):
    """The emulator refuses a launch with more than the device's 64 KiB of shared memory. Some steps fall back."""
    operation = ops.operation(step.ladder)
    case = max((case for case in operation.check_cases if operation.takes(step, case)), key=lambda case: case.shape[-1])
    inputs = operation.make_inputs(case, step.precision)
    with warnings.catch_warnings(record=True, action="always", category=fa.FallbackWarning) as caught:
        result, _ = dispatch.trace_call(operation, step.name, inputs, PROFILES["sm_75"], **case.options)
    assert_right(operation, case, step.precision, inputs, result)
    too_big = ("matmul.async_pipeline", "attention.tensor_cores_fp32")
    assert bool(caught) == ("hopper" in step.requires or label(step) in too_big)


@pytest.mark.compiler
@pytest.mark.filterwarnings("error::fa_course.runtime.compiler.SerializedWarning")
@pytest.mark.parametrize("step", [step for step in STEPS if not step.file], ids=label)
def test_it_compiles_to_what_it_claims(step, architecture):
    assert_compiles(step, architecture)


@pytest.mark.compiler
@pytest.mark.parametrize("name", ["none", "async_copy", "vectors+tensor_cores"])
def test_the_ablation_compiles_to_what_it_claims(name, architecture):
    assert_compiles(fa.step("ablation", name), architecture)


def assert_compiles(step, architecture):
    device, case = PROFILES["sm_{}{}".format(*architecture)], default_case(step)
    if obstacle := obstacle_to(step, ops.operation(step.ladder).input_shapes(case.shape), device):
        pytest.skip(obstacle)
    reports = fa.compiler_report(step, architecture=device).kernels

    def count(opcode):
        return sum(report.count(opcode) for report in reports)

    assert not any(report.recorded or report.float64_instructions for report in reports)
    assert bool(count("HGMMA")) == ("wgmma" in step.features)
    assert bool(count("UTMALDG")) == ("tensor_copies" in step.features)
    assert bool(count("HMMA")) == ("tensor_cores" in step.features)
    assert bool(count("LDGSTS")) == ("async_copy" in step.features and architecture >= (8, 0))
    if "tensor_cores" in step.features and not step.file and architecture == (12, 0):  # where spills come most easily
        assert not any(report.stack_bytes for report in reports)


@pytest.mark.parametrize("step", STEPS, ids=label)
def test_it_describes_itself(step):
    steps = fa.steps(step.ladder, every=True)
    assert step.predecessor is None or steps.index(step.predecessor) < steps.index(step.name)
    assert "def plan(" in step.source and hasattr(step.kernel(), "py_func")
    while step.requires and not step.file:
        fallback = fa.step(step.ladder, step.fallback)
        chosen_afresh = {"wide", "value_size"} if label(step) == "attention.hopper" else set()  # see the next test
        assert step.precision in fallback.precisions and step.takes - {"strides"} - chosen_afresh <= fallback.takes
        step = fallback


@pytest.mark.parametrize("step", [step for step in STEPS if step.requires and step.ladder == "attention"], ids=label)
def test_a_gpu_without_tensor_cores_runs_all_that_a_step_takes(step):
    d, dv = 256 if "wide" in step.takes else 64, 32 if "value_size" in step.takes else None
    kv_heads = 1 if "grouped_heads" in step.takes else 2
    shapes = [(1, 2, 5, d), (1, kv_heads, 9, d), (1, kv_heads, 9, dv or d)]
    operation = ops.operation("attention")
    device = replace(PROFILES["sm_75"], compute_capability=(6, 1))
    for precision in step.precisions:
        ran, why = choose_step(operation, step, precision, shapes, {}, device)
        assert why and not ran.requires and precision in ran.precisions and not operation.refusal(ran, shapes, {})


def test_a_plan_can_be_launched_by_hand():
    q, k, v, out = np.random.default_rng(0).standard_normal((4, 2, 3, 20, 16), np.float32)
    for launch in fa.step("attention", "coalesced").plan(q, k, v, out):
        fa.launch(launch.kernel)[launch.grid, launch.block, 0, launch.shared_bytes](*launch.args)
    assert fa.error(out, fa.reference("attention", q, k, v)).relative < 1e-5
