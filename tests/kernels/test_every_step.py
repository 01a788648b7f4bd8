"""What holds for every step of every ladder. A new step gets these tests from its line in its ladder."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fa_course as fa
from fa_course import ops
from fa_course.hardware import PROFILES
from fa_course.ops import dispatch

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
    """The emulator refuses a launch with more than the device's 64 KiB of shared memory."""
    operation = ops.operation(step.ladder)
    case = max((case for case in operation.check_cases if operation.takes(step, case)), key=lambda case: case.shape[-1])
    inputs = operation.make_inputs(case, step.precision)
    result, trace = dispatch.trace_call(operation, step.name, inputs, PROFILES["sm_75"], **case.options)
    assert_right(operation, case, step.precision, inputs, result)
    assert trace.shared_bytes <= 64 * 1024


@pytest.mark.compiler
@pytest.mark.parametrize("step", [step for step in STEPS if not step.file], ids=label)
def test_it_compiles_to_what_it_claims(step, architecture):
    assert_compiles(step, architecture)


@pytest.mark.compiler
@pytest.mark.parametrize("name", ["none", "async_copy", "vectors+tensor_cores"])
def test_the_ablation_compiles_to_what_it_claims(name, architecture):
    assert_compiles(fa.step("ablation", name), architecture)


def assert_compiles(step, architecture):
    reports = fa.compiler_report(step, architecture="sm_{}{}".format(*architecture)).kernels

    def count(opcode):
        return sum(report.count(opcode) for report in reports)

    assert not any(report.recorded or report.float64_instructions for report in reports)
    assert bool(count("HMMA")) == ("tensor_cores" in step.features)
    # Only an A100 or an H100 has room for the matmul's three stages. Others get the plan of its predecessor.
    can_copy = architecture in ((8, 0), (9, 0)) if step.ladder == "matmul" else architecture >= (8, 0)
    assert bool(count("LDGSTS")) == ("async_copy" in step.features and can_copy)
    if "tensor_cores" in step.features and not step.file and architecture == (12, 0):  # where spills come most easily
        assert not any(report.stack_bytes for report in reports)


@pytest.mark.parametrize("step", STEPS, ids=label)
def test_it_describes_itself(step):
    steps = fa.steps(step.ladder)
    assert step.predecessor is None or steps.index(step.predecessor) < steps.index(step.name)
    assert "def plan(" in step.source and hasattr(step.kernel(), "py_func")
    if "tensor_cores" in step.features and not step.file:
        fallback = fa.step(step.ladder, step.fallback)
        assert "tensor_cores" not in fallback.features and step.precision in fallback.precisions
        assert step.features & {"masks", "wide"} <= fallback.features


def test_a_plan_can_be_launched_by_hand():
    q, k, v, out = np.random.default_rng(0).standard_normal((4, 2, 3, 20, 16), np.float32)
    for launch in fa.step("attention", "coalesced").plan(q, k, v, out):
        fa.launch(launch.kernel)[launch.grid, launch.block, 0, launch.shared_bytes](*launch.args)
    assert fa.error(out, fa.reference("attention", q, k, v)).relative < 1e-5
