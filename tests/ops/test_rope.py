import math

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import EMULATED
from fa_course.kernels.rope.parts import table
from fa_course.ops import Case
from fa_course.ops.rope import ROPE
from fa_course.runtime import GpuArray, emulate, tables

each_step = pytest.mark.parametrize("step", fa.steps("rope"))
each_pairing = pytest.mark.parametrize("interleaved", [False, True])


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


@each_step
def test_pairs_turn_by_the_documented_angles(step, any_backend):
    x = np.array([[1.0, 2.0, 3.0, 4.0]])
    turn = [complex(math.cos(angle), math.sin(angle)) for angle in (3, 3 / 10)]
    a, b = (1 + 3j) * turn[0], (2 + 4j) * turn[1]
    np.testing.assert_allclose(fa.rope(x, base=100, offset=3, step=step)[0], [a.real, b.real, a.imag, b.imag], 1e-6)
    a, b = (1 + 2j) * turn[0], (3 + 4j) * turn[1]
    result = fa.rope(x, base=100, offset=3, interleaved=True, step=step)
    np.testing.assert_allclose(result[0], [a.real, a.imag, b.real, b.imag], 1e-6)


@each_step
@each_pairing
@pytest.mark.parametrize("offset", [-5, 1020, 131_071, 10_000_000])
def test_far_positions_are_as_accurate_as_near_ones(step, interleaved, offset, any_backend):
    x, options = normal(5, 9, 32), {"offset": offset, "interleaved": interleaved, "base": 500_000.0}
    error = fa.error(fa.rope(x, step=step, **options), fa.reference("rope", x, **options))
    assert error.within(ROPE.tolerance("fp32", Case(x.shape)))


@each_step
def test_large_halves_stay_finite_while_the_result_fits(step, any_backend):
    x = np.full((40, 16), 45_000, np.float16)
    assert fa.error(fa.rope(x, step=step), fa.reference("rope", x)).relative < 1e-3


@each_pairing
def test_decoding_a_row_at_a_time_matches_the_whole(interleaved, any_backend):
    x = normal(2, 4, 16)
    rows = [fa.rope(x[:, i : i + 1], offset=1022 + i, interleaved=interleaved) for i in range(4)]
    np.testing.assert_array_equal(np.concatenate(rows, axis=1), fa.rope(x, offset=1022, interleaved=interleaved))


@pytest.mark.parametrize("shape", [(0, 8), (0, 3, 8), (3, 0)])
def test_empty_input_gives_an_empty_result(shape):
    assert fa.rope(np.zeros(shape)).shape == shape


@pytest.mark.parametrize(
    ("shape", "options", "kind", "words"),
    [
        ((8,), {}, ValueError, "two axes"),
        ((2, 7), {}, ValueError, "even"),
        ((2, 8), {"base": 0}, ValueError, "base"),
        ((2, 8), {"base": math.inf}, ValueError, "base"),
        ((2, 8), {"base": "10000"}, TypeError, "base"),
        ((2, 8), {"offset": 1.5}, TypeError, "offset"),
        ((2, 8), {"offset": 2**31}, ValueError, "offset"),
        ((2, 8), {"interleaved": "no"}, TypeError, "interleaved"),
    ],
)
def test_bad_arguments_are_named(shape, options, kind, words):
    with pytest.raises(kind, match=words):
        fa.rope(np.zeros(shape), **options)


@each_pairing
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fusing_writes_once_where_unfused_writes_four_times(interleaved, dtype):
    x = normal(8, 32, 64, dtype=dtype)
    unfused, fused = (fa.trace_step(fa.step("rope", name), x, interleaved=interleaved) for name in ("unfused", "fused"))
    assert fused.global_store_sectors * 32 == fused.by_array["x"].global_load_sectors * 32 == x.nbytes
    assert unfused.global_store_sectors == 4 * fused.global_store_sectors


@each_step
def test_a_step_plans_its_own_table(step):
    x, out = normal(3, 8), np.empty((3, 8), np.float32)
    emulate(fa.step("rope", step).plan(x, out))
    np.testing.assert_allclose(out, fa.reference("rope", x), atol=1e-6)


@pytest.fixture
def uploads(monkeypatch):
    """The shapes of the tables that go to a stand-in GPU."""
    shapes = []

    def upload(host, ordinal):
        shapes.append(host.shape)
        return GpuArray.placeholder(host.shape, host.dtype)

    monkeypatch.setattr(GpuArray, "from_host", upload)
    monkeypatch.setattr(tables, "_tables", type(tables._tables)())
    return shapes


def plan_on_gpu(n, **options):
    x = GpuArray(256, (2, n, 16), np.dtype(np.float32))
    return fa.step("rope", "fused").plan(x, x, device=EMULATED, **options)


def test_a_prompt_and_its_decoding_share_one_upload(uploads):
    plan_on_gpu(100)
    for position in range(100, table.SHORTEST_TABLE):
        plan_on_gpu(1, offset=position)
    assert uploads == [(table.SHORTEST_TABLE, 16)]


def test_the_cache_drops_the_table_used_longest_ago(uploads, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 2 * table.SHORTEST_TABLE * 16 * 4)
    for base in (10.0, 20.0, 10.0, 30.0, 10.0):
        plan_on_gpu(1, base=base)
    assert (len(uploads), len(tables._tables)) == (3, 2)
    plan_on_gpu(1, base=20.0)
    assert len(uploads) == 4


@pytest.mark.gpu
def test_a_first_call_can_be_captured_in_a_graph():
    torch = pytest.importorskip("torch")
    x, graph = torch.randn(2, 50, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fa.rope(x, base=1234.5)
    graph.replay()
    assert fa.error(result.cpu(), fa.reference("rope", x.cpu(), base=1234.5)).absolute < 2e-6
