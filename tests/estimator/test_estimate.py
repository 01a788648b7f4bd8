"""`fa.estimate` on small kernels: what sets each time, how the work is sampled, and what is refused."""

import math
import tracemalloc

import numpy as np
import pytest
from numba import cuda, float32

import fa_course as fa
from fa_course.estimator.gpus import reading

N = 2**24


@cuda.jit
def copy(x, out):
    i = cuda.grid(1)
    out[i] = x[i]


@cuda.jit
def count(x, counts):
    cuda.atomic.add(counts, x[cuda.grid(1)], 1)


@cuda.jit
def sums(x, out):
    total = float32(0)
    for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
        total += x[i]
    out[cuda.grid(1)] = total


@cuda.jit
def triangle(x, out, causal):
    total = float32(0)
    for turn in range(cuda.blockIdx.x + 1 if causal else cuda.gridDim.x):
        total += math.exp(x[turn])
    out[cuda.grid(1)] = total


def arrays(*shapes):
    return [fa.placeholder(shape) for shape in shapes]


def test_a_copy_moves_its_bytes_once_and_takes_little_memory_at_any_size():
    fa.estimate(copy)[1, 512](*arrays(512, 512))
    tracemalloc.start()
    found = fa.estimate(copy)[2**32 // 512, 512](*arrays(2**32, 2**32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26 and found.bytes_moved["DRAM"] == 2**35
    assert found.floors["DRAM"] == pytest.approx(2**25 * reading("dram_copy") / 1e6)
    assert found.floors["DRAM"] < found.ms < 2 * found.floors["DRAM"]


def test_the_arguments_are_left_as_they_were():
    x, out = np.arange(1024, dtype=np.float32), np.zeros(1024, np.float32)
    assert fa.estimate(copy)[4, 256](x, out).ms == fa.estimate(copy)[4, 256](*arrays(1024, 1024)).ms
    assert not out.any() and (x == np.arange(1024)).all()


def test_more_blocks_are_faster_though_they_move_more():
    few, many = (fa.estimate(sums)[blocks, 256](*arrays(N, 256 * blocks)) for blocks in (4, 1024))
    assert (few.bottleneck, many.bottleneck) == ("latency", "DRAM") and "more blocks" in few.advice
    assert few.ms > 10 * many.ms and few.bytes_moved["DRAM"] < many.bytes_moved["DRAM"]
    assert few.bytes_moved["L2"] == pytest.approx(4 * N, rel=0.01)  # of which a few turns were run


def test_bank_conflicts_are_named_with_their_line():
    tiled, padded = (fa.estimate(fa.step("transpose", name)) for name in ("tiled", "padded"))
    assert (tiled.bottleneck, padded.bottleneck) == ("L1 and shared memory", "DRAM")
    assert "pad the rows" in tiled.advice and "= x_shared[" in tiled.lines[0].source
    for shown in (repr(tiled), tiled._repr_html_()):
        assert all(text in shown for text in ("not measured", "Bottleneck: L1", "pad the rows", "x_shared["))


def test_atomics_depend_on_the_values():
    spread = np.random.default_rng(0).integers(0, 2**16, 2**20, np.int32)
    even, same = (fa.estimate(count)[2**12, 256](x, fa.placeholder(2**16, np.int32)) for x in (spread, 0 * spread))
    assert same.bottleneck == "atomics" and same.ms > 10 * even.ms


def test_an_accidental_float64_shows():
    def estimate(zero):
        @cuda.jit
        def kernel(x, out):
            total = zero
            for i in range(len(x)):
                total += math.exp(x[i] - total)
            out[cuda.grid(1)] = total

        return fa.estimate(kernel)[2048, 256](*arrays(4096, 2**19))

    narrow, wide = estimate(np.float32(0)), estimate(0.0)
    assert narrow.floors["fp64"] == 0 and wide.bottleneck == "fp64" and wide.ms > 1.3 * narrow.ms


def test_work_that_varies_between_blocks_is_averaged():
    half, whole = (fa.estimate(triangle)[8192, 128](*arrays(8192, 2**20), causal) for causal in (True, False))
    assert half.longest.instructions == pytest.approx(whole.longest.instructions / 2, rel=0.03)
    assert 0.5 < half.ms / whole.ms < 0.7


def test_a_while_loop_is_counted_without_running_it_all():
    @cuda.jit(device=True)
    def start_of(turn):
        return turn * 1024 + turn % 2

    @cuda.jit
    def plain(x, out):
        i, total = cuda.threadIdx.x, float32(0)
        while i < len(x):
            total += x[i]
            i += 32
        out[0] = total

    @cuda.jit
    def uneven(x, out):
        turn, total = 0, float32(0)
        while start_of(turn) + 1024 < len(x):
            for i in range(cuda.threadIdx.x, 1024, 32):
                total += x[turn * 1024 + i]
            turn += 1
        out[0] = total

    for kernel, n in ((plain, 2**30), (uneven, 2**19)):
        assert fa.estimate(kernel)[1, 32](*arrays(n, 1)).bytes_moved["DRAM"] == pytest.approx(4 * n, rel=0.01)


def test_a_hopper_kernel_has_its_products_and_its_tiles_counted():
    n = 4096
    found = fa.estimate(fa.step("matmul", "wgmma"), shape=(n, n, n))
    assert found.bytes_moved["DRAM"] == pytest.approx(3 * 2 * n * n)
    assert found.bytes_moved["L2"] == pytest.approx(2 * n * n * (n / 128 + n / 256 + 1), rel=0.05)
    assert found.bottleneck == "tensor cores" and 600 < 2 * n**3 / found.floors["tensor cores"] / 1e9 < 1100


def test_another_gpu_says_that_it_was_never_checked():
    h100, t4 = (fa.estimate(copy, device=device)[N // 256, 256](*arrays(N, N)) for device in ("H100", "t4"))
    assert "never checked" in repr(t4) and "never checked" not in repr(h100) and t4.ms > 5 * h100.ms
    with pytest.raises(fa.CannotEstimate, match="does not run there"):
        fa.estimate(fa.step("matmul", "wgmma"), device="T4")


def test_made_up_values_that_steer_a_kernel_are_refused_or_noted():
    @cuda.jit
    def bins(x, counts):
        cuda.atomic.add(counts, min(int(abs(x[cuda.grid(1)]) * 16), 63), 1)

    counts = fa.placeholder(64, np.int32)
    with pytest.raises(fa.CannotEstimate, match="values in `x` decide"):
        fa.estimate(count)[4, 256](fa.placeholder(1024, np.int32), counts)
    assert "unit normal" in repr(fa.estimate(bins)[4, 256](fa.placeholder(1024), counts))
    assert "unit normal" not in repr(fa.estimate(bins)[4, 256](np.ones(1024, np.float32), counts))


def test_a_loop_of_unknown_length_is_refused(monkeypatch):
    @cuda.jit
    def spin(flag):
        while flag[0] == 0:
            flag[1] += 1

    monkeypatch.setattr("fa_course.estimator.sampling.turns.MOST_WORK", 50_000)
    with pytest.raises(fa.CannotEstimate, match="runs for too long"):
        fa.estimate(spin)[1, 1](np.zeros(2, np.int32))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: fa.estimate("padded"), TypeError, "fa.step"),
        (lambda: fa.estimate(copy, shape=(4, 4)), TypeError, "shape is for a step"),
        (lambda: fa.estimate(copy, device="V100"), ValueError, "only for 'T4'"),
        (lambda: fa.estimate(fa.step("transpose", "tiled"), shape=(0, 4)), ValueError, "1 or more"),
        (lambda: fa.placeholder(2.5), TypeError, "whole numbers"),
        (lambda: fa.estimate(copy)[1, 2048](*arrays(2048, 2048)), fa.KernelError, "1,?024"),
        (lambda: fa.estimate(copy)[1000, 256](*arrays(1000, 1000)), fa.KernelError, "out_of_bounds"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
