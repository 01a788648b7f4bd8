"""What kernels may contain. Per-thread code is compared with the same source run by Python, one thread at a time."""

import math
import pickle
import runpy
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from numba import cuda, float32, int32, uint32, uint64
from numba.cuda import random

from fa_course.emulator import KernelError, trace
from fa_course.emulator.native import native

TABLE = np.array([3, 1, 4, 1, 5], np.int32)
SIZES = namedtuple("Sizes", "rows columns")(2, 3)


def collatz(t, x):
    steps, n = 0, t + 1
    while True:
        if n == 1:
            break
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def jumps(t, x):
    total = 0
    for i in range(t % 5, t, 3):
        if i % 4 == 0:
            continue
        for j in range(i, -1, -2):
            if j == 7:
                break
            if total > 300:
                return -total
            total += j
        total += 1
    return total


def swaps(t, x):
    a, b, last = 1, 2, -1
    for last in range(t % 7):  # noqa: B007
        a, b = b, a + b
    if t % 2:
        a, b = b, a
    elif t % 3 == 0:
        a = 0
    else:
        b = a
    return 1000 * a + 10 * b + last


def widening(t, x):
    value = 1
    for i in range(t % 4):
        value = value / 2 + i
    pair = (t, 0) if t < 9 else (0.5, t)
    return value + pair[0] * pair[1]


def conditions(t, x):
    return (3 < t <= 9) + 2 * (t in (1, 5)) + (t % 3 or 7) + (t % 2 and 20) + 100 * (not t < len(x) or x[t, 0] > 9)


def integers(t, x):
    quotient, rest = divmod(t - 20, 7)
    return quotient * rest + (t - 20) % 8 + (-t >> 1) + (t << 3 ^ ~t) + abs(5 - t) ** 2 + min(t, 9, 30 - t)


def slices(t, x):
    row = x[t % 4] if t % 2 else x[:, t % 4]
    total = x.T[1, t % 3] + x[1:, ::-1][t % 2, 1] + x.reshape(2, -1)[1, t % 5] + x.size
    for i, value in enumerate(row[t % 3 : -1]):
        total += i * value
    for a, b in zip(x[0], (1, 2, 3)):  # noqa: B905
        total += a * b
    return total


def constants(t, x):
    return TABLE[t % 5] * SIZES.rows + SIZES[t % 2] + (10, 20, 30)[t % 3] + x.shape[-1]


def functions(t, x):
    y = t / 10 + 0.1
    return math.erf(y) + math.tanh(y) * math.log(y) + math.sqrt(y) ** 3 + math.floor(y) + int(-y) + round(y * 3)


@pytest.mark.parametrize(
    "function", [collatz, jumps, swaps, widening, conditions, integers, slices, constants, functions]
)
def test_divergent_threads_agree_with_python(function):
    on_device = cuda.jit(device=True)(function)

    @cuda.jit
    def kernel(x, out):
        t = cuda.grid(1)
        out[t] = on_device(t, x)

    x, out = np.arange(24).reshape(4, 6), np.zeros(90)
    trace(kernel)[2, 45](x, out)
    np.testing.assert_allclose(out, [function(t, x) for t in range(90)], rtol=1e-12)


@pytest.mark.parametrize("threads", [1, 2])  # a scalar in the emulator, and a vector
def test_integers_overflow_as_on_a_gpu(threads):
    @cuda.jit
    def kernel(out):
        one = cuda.threadIdx.x * 0 + 1
        big = int32(2**31 - 1) * one
        out[0] = int32(big) + int32(big)
        out[1] = int32(big + 1)
        out[2] = uint32(-one)
        out[3] = (uint32(0) - uint32(one)) >> 60
        out[4] = big * big * big // 3
        out[5] = uint64(-one) > uint64(5)
        out[6] = big // (one - 1)
        out[7] = cuda.popc(int32(-one)) + cuda.clz(int32(one)) + cuda.ffs(8 * one) + cuda.brev(uint32(one))

    out = np.zeros(8, np.int64)
    trace(kernel)[1, threads](out)
    cube = ((2**31 - 1) ** 3 + 2**63) % 2**64 - 2**63
    assert out.tolist() == [2**32 - 2, -(2**31), 2**32 - 1, 15, cube // 3, 1, 0, 32 + 31 + 4 + 2**31]


def test_three_dimensions_and_partial_warps():
    @cuda.jit
    def kernel(out, lanes):
        x, y, z = cuda.grid(3)
        out[z, y, x] = (z * cuda.gridsize(3)[1] + y) * cuda.gridDim.x * cuda.blockDim.x + x
        lanes[z, y, x] = cuda.laneid

    out, lanes = np.zeros((2, 4, 9, 14), np.int32)
    trace(kernel)[(2, 3, 2), (7, 3, 2)](out, lanes)
    assert out.ravel().tolist() == list(range(out.size))
    assert lanes[:2, :3, :7].ravel().tolist() == [t % 32 for t in range(42)]


def test_arguments_of_any_strides_are_written_in_place():
    @cuda.jit
    def kernel(pair, out, extra=None):
        i, j = cuda.grid(2)
        out[i, j] = pair[0][i, j] * pair[1]
        if extra is not None:
            out[i, j] += extra[i, j]

    x, whole = np.arange(12.0).reshape(3, 4), np.zeros((8, 9))
    trace(kernel)[1, (4, 3)]((x.T[::-1], 2), whole[6:2:-1, 1:7:2], np.broadcast_to(1.0, (4, 3)))
    expected = np.zeros((8, 9))
    expected[6:2:-1, 1:7:2] = x.T[::-1] * 2 + 1
    np.testing.assert_array_equal(whole, expected)
    trace(kernel)[1, (3, 4)]((x, 2), x)
    assert x[2, 3] == 22


def test_local_arrays_under_divergence():
    @cuda.jit(device=True)
    def bump(row, i):
        row[i] += 1

    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        counts = cuda.local.array((2, 3), int32)
        counts[:] = 0
        for i in range(t):
            bump(counts[i % 2 if i < 4 else t % 2], (i * t) % 3)
        out[t, :, :] = counts

    out, expected = np.zeros((2, 12, 2, 3), np.int32)
    trace(kernel)[1, 12](out)
    for t in range(12):
        for i in range(t):
            expected[t, i % 2 if i < 4 else t % 2, i * t % 3] += 1
    np.testing.assert_array_equal(out, expected)


def test_dynamic_shared_memory_in_slices():
    @cuda.jit
    def kernel(out):
        memory = cuda.shared.array(0, float32)
        values, order = memory[:8], memory[8:].view(np.int32)
        t = cuda.threadIdx.x
        values[t], order[t] = t + cuda.blockIdx.x, 7 - t
        cuda.syncthreads()
        out[cuda.blockIdx.x, t] = values[order[t]]

    out = np.zeros((2, 8))
    t = trace(kernel)[2, 8, 0, 64](out)
    assert out.tolist() == [list(range(7, -1, -1)), list(range(8, 0, -1))]
    assert set(t.by_array) == {"values", "order", "out"}
    with pytest.raises(KernelError, match="out_of_bounds"):
        trace(kernel)[2, 8, 0, 60](out)


def test_shuffles_and_votes():
    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        out[0, t] = cuda.shfl_sync(-1, t, 31 - t)
        out[1, t] = cuda.shfl_up_sync(-1, t, 2)
        out[2, t] = cuda.shfl_down_sync(-1, t, 2)
        out[3, t] = cuda.ballot_sync(-1, t % 2 == 1)
        out[4, t] = cuda.any_sync(-1, t == 40) + 2 * cuda.all_sync(-1, t < 40)
        out[5, t] = cuda.match_any_sync(-1, t // 4)
        out[6, t] = cuda.syncthreads_count(t % 4 == 0)

    out, t = np.zeros((7, 64), np.int32), np.arange(64)
    assert trace(kernel)[1, 64](out).shuffles == 14
    expected = [t ^ 31, t - 2 * (t % 32 > 1), t + 2 * (t % 32 < 30), -0x55555556, 2 - t // 32, 15 << (t & 28), 16]
    np.testing.assert_array_equal(out, np.array(np.broadcast_arrays(*expected)).astype(np.int32))


def test_atomics_return_what_was_there():
    @cuda.jit
    def kernel(words, peak, tickets):
        t = cuda.grid(1)
        tickets[t] = cuda.atomic.add(words, 0, 1)
        cuda.atomic.or_(words, 1, 1 << t % 8)
        cuda.atomic.inc(words, 2, 6)
        cuda.atomic.cas(words, 3, 0, t + 1)
        cuda.atomic.max(peak, (0, t % 2), t)

    words, peak, tickets = np.zeros(4, np.uint32), np.zeros((1, 2), np.float32), np.zeros(80)
    trace(kernel)[2, 40](words, peak, tickets)
    assert (words.tolist(), peak.tolist(), sorted(tickets)) == ([80, 255, 80 % 7, 1], [[78, 79]], list(range(80)))


def test_half_precision_rounds_each_step():
    @cuda.jit
    def kernel(x, out):
        out[0] = x[0] + x[1]
        out[1] = float32(x[0]) + x[1]
        out[2] = cuda.fp16.hfma(x[2], x[2], x[1])
        out[3] = cuda.fp16.hmul(x[0], x[0])

    out = np.zeros(4, np.float32)
    trace(kernel)[1, 1](np.array([2048, 1, 3], np.float16), out)
    assert out.tolist() == [2048, 2049, 10, math.inf]


def test_print(capsys):
    @cuda.jit
    def kernel():
        if cuda.threadIdx.x % 2:
            print("thread", cuda.threadIdx.x, float32(0.5))

    assert trace(kernel)[1, 4]().output == capsys.readouterr().out == "thread 1 0.500000\nthread 3 0.500000\n"


def test_print_takes_tuples():
    @cuda.jit
    def kernel(x):
        print(x.shape, (cuda.threadIdx.x,), cuda.blockDim)

    assert trace(kernel)[1, 2](np.zeros((2, 3))).output == "(2, 3) (0,) (2, 1, 1)\n(2, 3) (1,) (2, 1, 1)\n"


def test_only_a_negative_literal_counts_from_the_end():
    @cuda.jit
    def literal(x, out):
        out[cuda.threadIdx.x] = x[cuda.threadIdx.x, -1] + x[-2][-3]

    @cuda.jit
    def computed(x, out):
        first = 0
        out[0] = x[0, first - 1]

    x, out = np.arange(6.0).reshape(2, 3), np.zeros(2)
    trace(literal)[1, 2](x, out)
    assert out.tolist() == [2, 5]
    with pytest.raises(KernelError, match=r"out_of_bounds.*index \[-3\]"):
        trace(literal)[1, 2](x[:, :2], out)
    with pytest.raises(KernelError, match=r"out_of_bounds.*index \[0, -1\]"):
        trace(computed)[1, 1](x, out)


def test_what_numba_refuses_runs_with_a_warning():
    @cuda.jit
    def kernel(x, out):
        out[0] = np.exp(x[0]) * 2

    out = np.zeros(1)
    found = {warning.kind: warning for warning in trace(kernel)[1, 1](np.zeros(1, np.float32), out).warnings}
    assert out[0] == 2 and set(found) == {"float64", "wont_compile"}
    assert "`np.exp`" in found["wont_compile"].message and "`math.exp`" in found["wont_compile"].fix


def test_a_loop_inside_a_built_in_counts_on_its_callers_line():
    @cuda.jit
    def kernel(x, out):
        out[cuda.threadIdx.x] = x[: cuda.threadIdx.x].sum()

    out = np.zeros(4, np.float32)
    t = trace(kernel)[1, 4](np.arange(1, 5, dtype=np.float32), out)
    assert out.tolist() == [0, 1, 3, 6] and len(t.sources) == 1
    assert (t.lines_with(".sum()").global_load_requests, t.lines_with(".sum()").flops) == (3, 6)


def test_none_cannot_be_used_as_a_number():
    @cuda.jit(device=True)
    def half(t):
        if t % 2 == 0:
            return t // 2

    @cuda.jit
    def kernel(out):
        out[cuda.threadIdx.x] = half(cuda.threadIdx.x)

    with pytest.raises(KernelError, match=r"uninitialized: thread 1 .* has None"):
        trace(kernel)[1, 2](np.zeros(2))


def test_complex_numbers_in_every_memory():
    @cuda.jit
    def kernel(x, turn, out):
        t = cuda.threadIdx.x
        tile, mine = cuda.shared.array(8, np.complex128), cuda.local.array(1, np.complex64)
        tile[t], mine[0] = x[t] * turn, x[t]
        cuda.syncthreads()
        out[t] = tile[7 - t] + mine[0].conjugate()

    x, out = (np.arange(8) + 1j * np.arange(8) ** 2).astype(np.complex64), np.zeros(8, complex)
    t = trace(kernel)[1, 8](x, 1j, out)
    np.testing.assert_array_equal(out, x[::-1] * 1j + x.conj())
    assert (t.by_array["out"].global_store_bytes, t.shared_bytes) == (128, 128)


def picky(x, out):
    t = cuda.threadIdx.x
    out[t] = 1
    assert x[t] < 5, "too big"
    for _ in range(2):
        if x[t] < 0:
            raise ValueError("negative")
        out[t] += 6 // x[t]


def test_without_debug_an_exception_stops_only_its_thread():
    out = np.zeros(4, int)
    t = trace(cuda.jit(picky))[1, 4](np.array([2, 7, -1, 0]), out)
    assert out.tolist() == [7, 1, 1, 1]
    assert [(w.kind, w.message.split(".")[0]) for w in t.warnings] == [
        ("exception", "Thread 1 of block 0 raises AssertionError('too big')"),
        ("exception", "Thread 2 of block 0 raises ValueError('negative')"),
    ]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("value", "category"), [(7, AssertionError), (-1, ValueError), (0, ZeroDivisionError)])
def test_with_debug_an_exception_reaches_the_host(value, category, nested):
    inner = cuda.jit(picky, device=nested, debug=True, opt=False)

    @cuda.jit(debug=True, opt=False)
    def outer(x, out):
        inner(x, out)

    with pytest.raises(KernelError, match=category.__name__) as caught:
        trace(outer if nested else inner)[1, 2](np.array([1, value]), np.zeros(2, int))
    assert isinstance(caught.value, category) != nested
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, KernelError) and str(error) == str(caught.value)
    assert (error.kind, error.threads, len(error.calls)) == ("exception", (((0, 0, 0), (1, 0, 0)),), nested)


def test_without_debug_a_device_function_may_raise_only_in_theory():
    inner = cuda.jit(picky, device=True)

    @cuda.jit
    def outer(x, out):
        inner(x, out)

    out = np.zeros(2, int)
    assert not trace(outer)[1, 2](np.array([1, 2]), out).warnings and out.tolist() == [13, 7]
    with pytest.raises(KernelError, match=r"unsupported: thread 1 .* raises AssertionError"):
        trace(outer)[1, 2](np.array([1, 7]), out)


def test_random_numbers_are_numbas():
    def draw(states, t, words, floats):
        for i in range(t % 3 + 1):
            words[t, i] = random.xoroshiro128p_next(states, t)
        floats[t, 0] = random.xoroshiro128p_uniform_float32(states, t)
        floats[t, 1] = random.xoroshiro128p_uniform_float64(states, t)
        floats[t, 2] = random.xoroshiro128p_normal_float32(states, t)
        floats[t, 3] = random.xoroshiro128p_normal_float64(states, t)

    on_device = cuda.jit(draw, device=True)

    @cuda.jit
    def kernel(states, words, floats):
        on_device(states, cuda.grid(1) % states.size, words, floats)

    seeds = np.random.default_rng(0).integers(0, 2**64, 80, np.uint64)
    ours, theirs = (
        (seeds.copy().view(random.xoroshiro128p_dtype), np.zeros((40, 3), np.uint64), np.zeros((40, 4))) for _ in "ab"
    )
    trace(kernel)[2, 20](*ours)
    for t in range(40):
        draw(theirs[0], t, *theirs[1:])  # Numba's own functions, compiled for the CPU
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_array_equal(ours[1], theirs[1])
    np.testing.assert_array_equal(ours[2][:, :2], theirs[2][:, :2])
    np.testing.assert_allclose(ours[2][:, 2:], theirs[2][:, 2:], rtol=1e-6)
    with pytest.raises(KernelError, match="race"):
        trace(kernel)[2, 21](*ours)


def test_damaged_files_in_numbas_cache_are_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    script = tmp_path / "cached.py"
    script.write_text("def double(x):\n    return 2 * x\n", encoding="utf-8")

    def hits():
        double = native(runpy.run_path(str(script))["double"])
        assert double(21) == 42
        return sum(double.stats.cache_hits.values())

    assert (hits(), hits()) == (0, 1)
    for suffix, kept in (("nbi", 0), ("nbc", 0), ("nbc", 40)):
        [file] = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:kept])
        assert (hits(), hits()) == (0, 1)


def test_a_kernel_without_source_gets_a_clear_error():
    namespace = {}
    exec("def vanished(out):\n    out[0] = 1", namespace)
    with pytest.raises(KernelError, match="source of `vanished` cannot be found"):
        trace(cuda.jit(namespace["vanished"]))[1, 1](np.zeros(1))


NOTEBOOK = r"""
import sys
sys.modules["numba_cuda"] = sys.modules["cuda"] = None
sys.meta_path[:] = [finder for finder in sys.meta_path if "NumbaCuda" not in type(finder).__name__]
from IPython import InteractiveShell
shell = InteractiveShell.instance()
kernel = "@cuda.jit\ndef kernel(out):\n    out[cuda.grid(1)] = cuda.shfl_xor_sync(-1, {}, 1)\n"
launch = "out = np.zeros(32); trace(kernel)[1, 32](out); results.append(out[0])"
for cell in [
    "import numpy as np\nfrom numba import cuda\nfrom fa_course.emulator import trace\nresults = []",
    "%colors nocolor\n" + kernel.format(1), launch,
    "%%time\n" + kernel.format(2) + launch,
    "%%time\n" + kernel.format(3), "%%time\n" + kernel.format(4).replace("@cuda.jit", "@(lambda f: kernel)"), launch,
    "assert results == [1, 2, 3] and cuda.implementation == 'Built-in', results",
]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_notebook_cells_with_plain_numba(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
