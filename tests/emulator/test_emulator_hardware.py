"""The primitives of `fa_course.hardware`: their results, their counts and their misuse."""

import numpy as np
import pytest
from numba import cuda, float32, uint32
from numba.types import float16

from fa_course.emulator import KernelError, trace
from fa_course.hardware import (
    as_operand,
    commit_copies,
    copy_async,
    exp2,
    load16,
    load_a,
    load_accumulator,
    load_b,
    load_b_transposed,
    load_pair,
    mma,
    reciprocal,
    store16,
    store_accumulator,
    store_pair,
    unroll,
    view,
    wait_copies,
)  # fmt: skip


def error_of(kernel, configuration, *args):
    with pytest.raises(KernelError) as caught:
        trace(kernel)[configuration](*args)
    return caught.value


@cuda.jit
def wide_moves(x, out, shift):
    t = cuda.threadIdx.x
    a, b, c, d = load16(x, 4 * t + shift)
    store16(out, (t, 0), (d, c, b, a, 0, 1, 2, 3))
    store_pair(out, (t, 4), *load_pair(x, 2 * t))


def test_wide_moves():
    x, out = np.arange(128, dtype=np.float32), np.zeros((32, 8), np.float16)
    t = trace(wide_moves)[1, 32](x, out, 0)
    assert out[5].tolist() == [23, 22, 21, 20, 10, 11, 2, 3]
    assert (t.global_load_requests, t.global_load16_requests, t.global_load_sectors) == (2, 1, 16 + 8)
    assert error_of(wide_moves, (1, 16), x, out, 2).kind == "misaligned"
    assert error_of(wide_moves, (1, 32), x[:126], out, 0).kind == "out_of_bounds"
    assert error_of(wide_moves, (1, 16), x[::2], out, 0).kind == "misaligned"
    assert error_of(wide_moves, (1, 32), x, np.zeros((32, 9), np.float16), 0).kind == "misaligned"


def test_views_overlap_and_are_checked_against_their_buffer():
    @cuda.jit
    def kernel(out, start):
        memory = cuda.shared.array(0, float32)
        rows = view(memory, 0, (4, 8))
        window = view(memory, start, (2, 4))
        t = cuda.threadIdx.x
        rows[t // 8, t % 8] = t
        cuda.syncthreads()
        out[t] = window[1, t % 4]

    out = np.zeros(32)
    assert set(trace(kernel)[1, 32, 0, 128](out, 24).by_array) == {"rows", "window", "out"}
    assert out[:4].tolist() == [28, 29, 30, 31]
    assert "byte 128" in error_of(kernel, (2, 32, 0, 128), out, 25).message
    assert error_of(kernel, (1, 32, 0, 128), out, -5).kind == "out_of_bounds"


@cuda.jit
def pipeline(x, out, commit, pending, barrier, stage, partner):
    tile = cuda.shared.array((2, 256), float32, alignment=16)
    t = cuda.threadIdx.x
    for i in range(2):
        copy_async(tile, (i, 4 * t), x, (i, 4 * t))
        if commit:
            commit_copies()
    wait_copies(pending)
    if barrier:
        cuda.syncthreads()
    out[t] = tile[stage, 4 * (t ^ partner) + 3]


@pytest.mark.parametrize("options", [(1, 0, 0, 1, 0), (1, 1, 1, 0, 32), (1, 0, 1, 1, 1)])
def test_async_copies_land_at_their_wait(options):
    x, out = np.arange(512, dtype=np.float32).reshape(2, 256), np.zeros(64)
    t = trace(pipeline)[1, 64](x, out, *options)
    np.testing.assert_array_equal(out, x[options[3], 4 * (np.arange(64) ^ options[4]) + 3])
    assert (t.async_copies, t.global_load_sectors) == (4, 64)


@pytest.mark.parametrize(
    "options, text", [((1, 1, 1, 1, 0), "in flight"), ((0, 0, 1, 0, 0), "in flight"), ((1, 0, 0, 0, 1), "no barrier")]
)
def test_async_copies_read_too_soon(options, text):
    error = error_of(pipeline, (1, 64), np.ones((2, 256), np.float32), np.zeros(64), *options)
    assert error.kind == "race" and text in error.message


def test_special_functions_flush_denormals():
    @cuda.jit
    def kernel(x, out):
        t = cuda.threadIdx.x
        out[0, t], out[1, t] = exp2(x[t]), reciprocal(x[t])

    out = np.ones((2, 3), np.float32)
    trace(kernel)[1, 3](np.array([4, -128, -np.inf], np.float32), out)
    assert out.tolist() == [[16, 0, 0], [0.25, -1 / 128, 0]]


def products(row_length=24):
    @cuda.jit
    def kernel(a, b, out, rows, column, lanes):
        """out = (a @ b.T) @ b + a @ b.T, with a warp for each 16 rows of a."""
        tile = cuda.shared.array((48, row_length), float16, alignment=32)
        sums = cuda.shared.array((32, 16), float32, alignment=32)
        acc, words = cuda.local.array((2, 8), float32), cuda.local.array(8, uint32)
        t, first = cuda.threadIdx.x, cuda.threadIdx.x // 32 * 16
        if t < rows:
            for j in range(row_length):
                tile[t, j] = a[t, j % 16] if t < 32 else b[t - 32, j % 16]
        cuda.syncthreads()
        if t >= lanes:
            return
        left = load_a(tile, (first, column))
        for e in unroll(range(8)):
            acc[0, e], words[e] = 0, left[e]
        mma(acc[0], words, load_b_transposed(tile, (32, 0)))
        store_accumulator(sums, (first, 0), acc[0])
        load_accumulator(acc[1], sums, (first, 0))
        mma(acc[1], as_operand(acc[0]), load_b(tile, (32, 0)))
        store_accumulator(sums, (first, 0), acc[1])
        cuda.syncwarp()
        for j in range(8):
            out[t // 2, t % 2 * 8 + j] = sums[t // 2, t % 2 * 8 + j]

    return kernel


A, B = np.split(np.random.default_rng(0).integers(-3, 4, (48, 16)).astype(np.float16), [32])


@pytest.mark.parametrize("lanes", [32, 64])
def test_tensor_cores_multiply(lanes):
    out, scores = np.zeros((32, 16), np.float32), A.astype(np.float32) @ B.T
    t = trace(products())[1, 64](A, B, out, 48, 0, lanes)
    np.testing.assert_array_equal(out[: lanes // 2], (scores @ B + scores)[: lanes // 2])
    assert (t.mmas, t.fragment_loads) == (lanes // 16, lanes // 8)
    assert t.lines_with("load_a(").shared_load_conflicts == 0


def test_unpadded_fragments_conflict():
    t = trace(products(64))[1, 64](A, B, np.zeros((32, 16)), 48, 0, 32)
    assert t.lines_with("load_a(").shared_load_wavefronts == 4 * 8


@pytest.mark.parametrize(
    "row_length, options, kind",
    [
        (24, (47, 0, 64), "uninitialized"),
        (24, (48, 8, 64), "misaligned"),
        (20, (48, 0, 64), "misaligned"),
        (24, (48, 16, 64), "out_of_bounds"),
        (24, (48, 0, 63), "barrier"),
    ],
)
def test_tensor_cores_misused(row_length, options, kind):
    error = error_of(products(row_length), (1, 64), A, B, np.zeros((32, 16)), *options)
    assert error.kind == kind and "load_" in error.source
