import numpy as np
import pytest

import fa_course as fa

each_step = pytest.mark.parametrize("step", fa.steps("geglu"))
each_form = pytest.mark.parametrize("approximate", ["none", "tanh"])


@each_step
@pytest.mark.parametrize(
    ("approximate", "gelu_of_one", "gelu_of_minus_two"),
    [("none", 0.8413447, -0.04550026), ("tanh", 0.8411920, -0.04540231)],
)
def test_the_second_half_gates_the_first(step, approximate, gelu_of_one, gelu_of_minus_two, any_backend):
    result = fa.geglu([2, 3, 1, -2], approximate=approximate, step=step)
    np.testing.assert_allclose(result, [2 * gelu_of_one, 3 * gelu_of_minus_two], rtol=2e-6)


@each_step
@each_form
def test_negative_gates_keep_their_relative_accuracy(step, approximate, any_backend):
    x = np.concatenate([np.full(64, 1e4), np.linspace(-9, -3, 64)]).astype(np.float32)
    expected = fa.reference("geglu", x, approximate=approximate)
    np.testing.assert_allclose(fa.geglu(x, approximate=approximate, step=step), expected, rtol=3e-5)


def test_every_float16_gate_is_right_to_its_rounding(any_backend):
    gates = np.arange(2**16, dtype=np.uint16).view(np.float16)
    gates = np.nan_to_num(gates)
    x = np.concatenate([np.where(gates < 0, 1000, 1).astype(np.float16), gates])
    np.testing.assert_allclose(fa.geglu(x), fa.reference("geglu", x), rtol=2**-11 + 3e-5, atol=2**-25)


@each_step
@each_form
@pytest.mark.parametrize(("dtype", "huge"), [(np.float32, 1e30), (np.float16, 60_000)])
def test_extreme_gates_shut_or_pass(step, approximate, dtype, huge, any_backend):
    x = np.array([1] * 8 + [-np.inf, -huge, -100, 0, 100, huge, np.inf, np.nan], dtype)
    expected = np.array([0, 0, 0, 0, 100, huge, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(fa.geglu(x, approximate=approximate, step=step), expected)
    np.testing.assert_array_equal(fa.reference("geglu", x, approximate=approximate), expected)


@pytest.mark.parametrize(("shape", "result"), [((0, 8), (0, 4)), ((3, 0), (3, 0))])
def test_empty_input_gives_an_empty_result(shape, result):
    assert fa.geglu(np.zeros(shape)).shape == result


@pytest.mark.parametrize(
    ("shape", "approximate", "words"),
    [((), "none", "even"), ((2, 7), "none", "even"), ((2, 8), "exact", "approximate"), ((2, 8), True, "approximate")],
)
def test_bad_arguments_are_named(shape, approximate, words):
    with pytest.raises(ValueError, match=words):
        fa.geglu(np.zeros(shape), approximate=approximate)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fusing_makes_three_trips_through_memory_of_five(dtype):
    x = np.ones((8, 512), dtype)
    unfused, fused = (fa.trace_step(fa.step("geglu", name), x) for name in ("unfused", "fused"))
    trip = x.nbytes // 2
    assert (unfused.global_bytes_moved, fused.global_bytes_moved) == (5 * trip, 3 * trip)
    assert fused.global_load_bytes == 32 * 16 * fused.global_load_requests
