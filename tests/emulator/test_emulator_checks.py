"""Each kind of bug is found, on the right line, and the corrected kernel is left in peace."""

import dataclasses
import signal
import time
from contextlib import nullcontext

import numpy as np
import pytest
from numba import cuda, float32, float64, int32

import fa_course as fa
from fa_course.emulator import KernelError, trace
from fa_course.hardware import EMULATED
from fa_course.runtime import compiler

ALL = 0xFFFFFFFF


def ones(*shape):
    return np.ones(shape or 64, np.float32)


def fails(kind, source, kernel, configuration, *args, **options):
    with pytest.raises(KernelError) as caught:
        trace(kernel, **options)[configuration](*args)
    error = caught.value
    assert (error.kind, error.file) == (kind, __file__), str(error)
    assert source in error.source
    return error


def tiled(first_barrier, second_barrier):
    @cuda.jit
    def kernel(x, out):
        tile = cuda.shared.array(64, float32)
        t = cuda.threadIdx.x
        total = float32(0)
        for start in range(0, len(x), 64):
            tile[t] = x[start + t]
            if first_barrier:
                cuda.syncthreads()
            for i in range(64):
                total += tile[i]
            if second_barrier:
                cuda.syncthreads()
        out[t] = total

    return kernel


def test_either_barrier_deleted_is_a_race_even_on_equal_values():
    assert trace(tiled(True, True))[1, 64](ones(128), ones()).warnings == []
    error = fails("race", "total += tile[i]", tiled(False, True), (1, 64), ones(128), ones())
    assert error.threads == (((0, 0, 0), (1, 0, 0)), ((0, 0, 0), (0, 0, 0)))
    assert "thread 1 of block 0 reads `tile[0]`" in error.message and f"line {error.line - 4}" in error.message
    assert "cuda.syncthreads()" in error.fix
    fails("race", "tile[t] = x", tiled(True, False), (1, 64), ones(128), ones())


@cuda.jit
def exchange(out, partner, barrier):
    tile = cuda.shared.array(64, float32)
    t = cuda.threadIdx.x
    tile[t] = t
    if barrier == 1:
        cuda.syncwarp()
    elif barrier == 2:
        cuda.syncwarp(0xFFFF << (t & 16))
    elif barrier == 3:
        cuda.shfl_sync(ALL, t, 0)
    out[t] = tile[t ^ partner]


@pytest.mark.parametrize("partner, barrier", [(0, 0), (1, 1), (16, 1), (8, 2)])
def test_syncwarp_orders_its_own_lanes(partner, barrier):
    out = ones()
    trace(exchange)[1, 64](out, partner, barrier)
    assert out.tolist() == [t ^ partner for t in range(64)]


@pytest.mark.parametrize("partner, barrier", [(1, 0), (32, 1), (16, 2), (1, 3)])
def test_nothing_else_orders_them(partner, barrier):
    fails("race", "out[t] = tile", exchange, (1, 64), ones(), partner, barrier)


@pytest.mark.parametrize("writer", [0, 17, 63, 64, 127])
@pytest.mark.parametrize("threads", [32, 128])
def test_a_write_races_with_readers_of_a_much_used_pattern(writer, threads):
    @cuda.jit
    def kernel(x, out, writer, barrier):
        t = cuda.threadIdx.x
        for i in range(40):
            out[t] += x[i]
        if barrier:
            cuda.syncwarp()
        if t == writer:
            x[39] = 0

    fails("race", "x[39] = 0", kernel, (1, threads), ones(), ones(128), writer % threads, threads > 32)


@pytest.mark.parametrize("blocks", [2, 40])
def test_a_barrier_does_not_order_blocks(blocks):
    @cuda.jit
    def kernel(x, out):
        if cuda.threadIdx.x == 0 and cuda.blockIdx.x == 0:
            out[0] = x[0]
        cuda.syncthreads()
        if cuda.threadIdx.x == 0 and cuda.blockIdx.x == cuda.gridDim.x - 1:
            x[0] = 2

    trace(kernel)[1, 1024](ones(), ones())
    assert "No barrier spans blocks" in fails("race", "x[0] = 2", kernel, (blocks, 1024), ones(), ones()).fix


def test_sums_need_atomics():
    @cuda.jit
    def kernel(out, how):
        if how == 0:
            out[0] += 1
        elif how == 1:
            out[0] = cuda.threadIdx.x
        elif how == 2:
            out[0] = 7
        else:
            cuda.atomic.add(out, 0, 1)
            if how == 4:
                out[1 + cuda.grid(1)] = out[0]

    fails("race", "out[0] += 1", kernel, (1, 32), ones(), 0)
    fails("race", "threadIdx", kernel, (1, 32), ones(), 1)
    trace(kernel)[2, 32](ones(), 2)
    out = ones()
    assert trace(kernel)[2, 16](out, 3).atomics == 32 and out[0] == 33
    fails("race", "= out[0]", kernel, (2, 16), ones(), 4)


def test_the_last_block_may_gather_after_a_fence():
    @cuda.jit
    def kernel(parts, done, fence):
        parts[cuda.blockIdx.x] = 2
        if fence:
            cuda.threadfence()
        if cuda.atomic.add(done, 0, 1) == cuda.gridDim.x - 1:
            for block in range(1, cuda.gridDim.x):
                parts[0] += parts[block]

    parts = ones()
    trace(kernel)[5, 1](parts, np.zeros(1, np.int32), True)
    assert parts[0] == 10
    fails("race", "parts[0] +=", kernel, (5, 1), parts, np.zeros(1, np.int32), False)


def test_a_start_that_one_block_sets_races_with_anothers_atomics():
    @cuda.jit
    def kernel(out):
        if cuda.grid(1) == 0:
            out[0] = 0
        cuda.syncthreads()
        cuda.atomic.add(out, 0, 1)

    trace(kernel)[1, 64](ones())
    error = fails("race", "atomic.add", kernel, (2, 64), ones())
    assert "thread 0 of block 0 writes" in error.message and "before the launch" in error.fix


@pytest.mark.parametrize("finder", [0, 62, 63])
def test_equal_writes_race_with_a_different_one_by_any_thread(finder):
    @cuda.jit
    def kernel(found, finder):
        found[0] = 0
        if cuda.threadIdx.x == finder:
            found[0] = 1

    fails("race", "found[0] = 1", kernel, (1, 64), ones(), finder)


def test_the_last_block_may_read_atomic_sums_and_reset_its_counter():
    @cuda.jit
    def kernel(total, done):
        cuda.atomic.add(total, 0, 1)
        cuda.threadfence()
        if cuda.atomic.add(done, 0, 1) == cuda.gridDim.x - 1:
            total[1], done[0] = total[0], 0

    total = ones()
    trace(kernel)[5, 1](total, np.zeros(1, np.int32))
    assert total[1] == 6


@cuda.jit
def locked(lock, total, takers, fence):
    if cuda.threadIdx.x < takers:
        total[1 + cuda.grid(1)] += float32(1)
        while cuda.atomic.compare_and_swap(lock, 0, 1) != 0:
            pass
        total[0] += float32(1)
        if fence:
            cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)


def test_blocks_take_a_lock_in_turn():
    total = ones()
    t = trace(locked, limit=None)[3, 2](np.zeros(1, np.int32), total, 1, True)
    assert total[:4].tolist() == [4, 2, 1, 2] and t.atomics == 6
    assert t.variable("total", "total[0] +=")[:, 0].tolist() == [2, 3, 4]
    assert (
        "threadfence" in fails("race", "[0] +=", locked, (3, 2), np.zeros(1, np.int32), total, 1, False, limit=1e9).fix
    )


def test_a_wait_that_cannot_end_here_is_named():
    @cuda.jit
    def kernel(flag):
        while cuda.blockIdx.x == 0 and flag[0] == 0:
            pass
        cuda.atomic.exch(flag, 0, 1)

    for waiter, args in ((locked, (ones(), 2, True)), (kernel, ())):
        error = fails("limit", "while", waiter, (2, 2), np.zeros(1, np.int32), *args, limit=1e9)
        assert "spin-wait" in error.message and "limit=None" not in error.fix


def test_an_endless_loop_of_atomics_that_change_something_is_no_spin_wait():
    @cuda.jit
    def kernel(count):
        while True:
            cuda.atomic.add(count, 0, 1)

    assert "endless" in fails("limit", "while", kernel, (2, 1), ones(), limit=1e9).message


def test_overlapping_arguments_race():
    @cuda.jit
    def copy(x, out):
        out[cuda.threadIdx.x] = x[cuda.threadIdx.x]

    x = ones()
    trace(copy)[1, 32](x, x)
    trace(copy)[1, 32](x[::2], x[1::2])
    fails("race", "out[", copy, (1, 32), x[1:], x)


@cuda.jit
def peek(x, out, row, column):
    out[cuda.threadIdx.x] = x[row][cuda.threadIdx.x + column]


@pytest.mark.parametrize("row, column, text", [(0, 1, "[4]"), (0, -1, "[-1]"), (2, 0, "[2]"), (-1, 0, "[-1]")])
def test_out_of_bounds(row, column, text):
    error = fails("out_of_bounds", "out[", peek, (1, 4), ones(2, 4), ones(), row, column)
    assert f"`x` at index {text}" in error.message and ("negative" in error.fix) == ("-" in text)


def test_guards_and_unused_rows_are_not_out_of_bounds():
    @cuda.jit
    def kernel(x, out):
        t = cuda.threadIdx.x
        row = x[t]
        out[t] = row[0] if t < len(x) and x[t, 1] > 0 else float32(5)

    out = ones(8)
    trace(kernel)[1, 8](ones(3, 2), out)
    assert out.tolist() == [1] * 3 + [5] * 5


@cuda.jit
def half_filled(out, space, position):
    shared, local = cuda.shared.array(8, float32), cuda.local.array(2, float32)
    t = cuda.threadIdx.x
    local[0] = 0
    if t < 4:
        shared[t] = local[1] = 1
    cuda.syncthreads()
    if t <= position:
        if space == 0:
            out[t] = shared[t]
        else:
            out[t] = local[space]


def test_uninitialised_reads():
    for space, source in enumerate(["shared[t]", "local[space]"]):
        trace(half_filled)[1, 8](ones(), space, 3)
        assert "thread 4 " in fails("uninitialized", source, half_filled, (1, 8), ones(), space, 4).message
    fails("out_of_bounds", "local[space]", half_filled, (1, 8), ones(), 2, 0)


def test_an_array_variable_that_was_never_assigned():
    @cuda.jit
    def kernel(x):
        if x[0, 0] < 0:
            row = x[1]
        row[0] = 2

    fails("uninitialized", "row[0]", kernel, (1, 1), ones(2, 2))


@cuda.jit
def skipping(out, how):
    t = cuda.threadIdx.x
    if how == 0 and t < 40:
        cuda.syncthreads()  # skipped
    if how == 1:
        for _ in range(t // 32):
            cuda.syncthreads()  # uneven
    if how == 2 and t < 16:
        out[t] = cuda.shfl_xor_sync(ALL, t, 1)
    if how == 3 and cuda.blockIdx.x == 1:
        cuda.syncthreads()
    if how == 4:
        if t < 48:
            cuda.syncthreads()
        else:
            return
    if how == 5:
        if t >= 48:
            return
        out[t] = cuda.shfl_down_sync(ALL, t, 1)


def test_barriers_that_some_threads_skip():
    assert "24 of the block's 64" in fails("barrier", "skipped", skipping, (1, 64), ones(), 0).message
    fails("barrier", "uneven", skipping, (1, 64), ones(), 1)
    fails("barrier", "shfl_xor_sync", skipping, (1, 64), ones(), 2)
    assert trace(skipping)[2, 64](ones(), 3).barriers == 1


@pytest.mark.parametrize("how, kind, text", [(4, "early_return", "return"), (5, "inactive_lane", "shfl_down_sync")])
def test_threads_that_have_exited_give_a_warning(how, kind, text):
    t = trace(skipping)[1, 64](ones(), how)
    [warning] = t.warnings
    assert warning.kind == kind and text in t.source_line((warning.file, warning.line))


def test_accidental_float64():
    @cuda.jit
    def kernel(x, out, scale):
        out[0] = x[0] * 2  # wide
        out[1] = x[0] * scale  # wide
        out[2] = max(x[0], 0)  # wide
        out[3] = x[0] if x[1] > 0 else 0  # wide
        total = 0
        for i in range(3):
            total += x[i]  # wide
        out[4] = total
        out[5] = x[0] * float32(2) + x[1] ** 2 + float32(scale) * float(x[0])
        out[6] = 0.0 if x[0] > 0 else 1
        precise = float64(0)
        for i in range(3):
            precise += x[i]
        out[7] = precise

    x, out = np.array([2**24, 1, 1], np.float32), ones()
    t = trace(kernel)[1, 1](x, out, 0.5)
    assert {(w.kind, w.line) for w in t.warnings} == {
        ("float64", where.line) for where in t.by_line if "# wide" in t.source_line(where)
    }
    assert out[4] == out[7] == 2**24 + 2


@cuda.jit(launch_bounds=128)
def bounded(out):
    out[0] = 1


@pytest.mark.parametrize(
    "configuration",
    [(0, 1), (1, 129), (1.0, 1), ((1, 65536), 1), (1, (1, 1, 65)), ((1,) * 4, 1), 1, (1, 1, 0, -1), (1, 1, 0, 10**6)],
    ids=str,
)
def test_launches_that_a_gpu_refuses(configuration):
    out = np.zeros(1)
    fails("launch", "", bounded, configuration, out)
    assert out[0] == 0


def test_resources_and_arguments():
    @cuda.jit
    def greedy():
        cuda.shared.array(12289, float32)

    fails("launch", "", greedy, (1, 1))
    fails("launch", "", peek, (1, (32, 33)), ones(2, 4), ones(), 0, 0)
    small = dataclasses.replace(EMULATED, shared_bytes_per_block=1024)
    fails("launch", "", bounded, (1, 1, 0, 2048), ones(), device=small)
    assert "2 arguments" in fails("launch", "", bounded, (1, 1), ones(), 1).message
    assert "list" in fails("launch", "", bounded, (1, 1), [0]).message
    assert "read-only" in fails("launch", "out[0]", bounded, (1, 1), np.broadcast_to(0.0, 4)).message
    fails("unsupported", "", bounded, (1, 1), np.zeros(1, ">f4"))


@cuda.jit
def spin(x, turns):
    for _ in range(turns):
        x[cuda.grid(1)] += float32(1)
    while turns == 0:
        turns *= 2


def test_endless_loops_and_huge_jobs_stop_early():
    assert "endless" in fails("limit", "while", spin, (1, 32), ones(), 0, limit=1e9).message
    started = time.process_time()
    error = fails("limit", "for", spin, (1000, 256), ones(256000), 10**9)
    assert "limit=None" in error.fix and time.process_time() - started < 5


def test_benchmark_sized_outputs_are_refused_before_anything_is_written():
    out = np.zeros(8192 * 8192, np.float32)
    fails("limit", "", spin, (out.size // 256, 256), out, 1)
    assert out[0] == 0


def test_an_operation_is_refused_before_its_output_is_allocated():
    with pytest.raises(KernelError, match="limit: this launch is too big"):
        fa.trace_step(fa.step("matmul", "naive"), ones(1_000_000, 1), ones(1, 1_000_000))


def test_a_long_walk_through_an_array_is_not_endless():
    @cuda.jit
    def kernel(x, out, step):
        i = 0
        while i < len(x):
            out[0] += x[i]
            i += step

    out = ones()
    trace(kernel, limit=4e8)[1, 1](ones(3000), out, 1)
    assert out[0] == 3001
    assert "endless" in fails("limit", "while", kernel, (1, 1), ones(3000), out, 0, limit=4e8).message


def test_one_query_with_many_keys_is_not_endless(monkeypatch):
    monkeypatch.setenv("FA_COURSE_EMULATOR_LIMIT", "4e9")  # as 20,000 keys are to the default
    q, k, v = (np.random.default_rng(0).standard_normal((n, 64)).astype(np.float16) for n in (1, 2000, 2000))
    np.testing.assert_allclose(fa.attention(q, k, v), fa.reference("attention", q, k, v), atol=4e-3)


def test_a_flood_of_printing_is_stopped(capsys):
    @cuda.jit
    def kernel():
        for i in range(1000):
            print(i)

    assert "prints more than 100,000 lines" in fails("limit", "print", kernel, (256, 32)).message
    assert len(capsys.readouterr().out.splitlines()) == 20


def test_the_limit_can_be_lifted(monkeypatch):
    monkeypatch.setenv("FA_COURSE_EMULATOR_LIMIT", "1e6")
    fails("limit", "", spin, (1, 32), ones(), 1000)
    trace(spin, limit=None)[1, 32](ones(), 1000)
    monkeypatch.setenv("FA_COURSE_EMULATOR_LIMIT", "none")
    assert trace(spin)[1, 32](ones(), 1000).global_store_requests == 1000
    monkeypatch.setenv("FA_COURSE_EMULATOR_LIMIT", "plenty")
    with pytest.raises(ValueError, match="FA_COURSE_EMULATOR_LIMIT"):
        trace(spin)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_a_launch():
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    trace(spin)[1, 32](ones(), 1)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
            trace(spin, limit=None)[1, 32](ones(), 0)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


TILE = 8


def undecorated(x):
    return x


def unsupported_kernels():
    def a_list(x):
        x[0] = [1, 2][0]

    def whole_arrays(x):
        x[0] = (x + x)[0]

    def allocation(x):
        x[0] = np.zeros(3)[0]

    def plain_function(x):
        x[0] = undecorated(1)

    def float_index(x):
        x[0] = x[4 / 2]

    def misspelt(x):
        x[0] = cuda.threadidx.x

    def computed_shape(x):
        x[0] = len(cuda.shared.array((TILE, TILE + 1), int32))

    def two_types(x):
        x[0] = (x if x[0] > 0 else 1)[0]

    def result(x):
        return x[0]

    def exception(x):
        raise ValueError(x[0])

    return locals().values()


@pytest.mark.parametrize("function", unsupported_kernels(), ids=lambda function: function.__name__)
def test_anything_else_is_unsupported(function):
    error = fails("unsupported", "", cuda.jit(function), (1, 1), ones())
    assert error.line == function.__code__.co_firstlineno + 1


def the_parameter(x):
    return x


def a_slice(x):
    return x[1:]


def a_local_array(x):
    kept = cuda.local.array(4, float32)
    kept[0] = x[0]
    return kept


RETURNED_ARRAYS = pytest.mark.parametrize(
    ("function", "inline", "allowed"),
    [
        (the_parameter, "never", True),
        (a_slice, "never", False),
        (a_local_array, "never", False),
        (a_slice, "always", True),
    ],
)


def calling(function, inline):
    pick = cuda.jit(function, device=True, inline=inline)

    @cuda.jit
    def kernel(x, out):
        out[0] = pick(x)[0]

    return kernel


@RETURNED_ARRAYS
def test_a_device_function_returns_only_an_array_that_it_was_given(function, inline, allowed):
    out = np.zeros(1, np.float32)
    if allowed:
        trace(calling(function, inline))[1, 1](ones(), out)
        assert out[0] == 1
    else:
        error = fails("unsupported", "pick(x)", calling(function, inline), (1, 1), ones(), out)
        assert f"`{function.__name__}` returns the array" in error.message


@pytest.mark.compiler
@RETURNED_ARRAYS
def test_numba_has_the_same_rule_for_returned_arrays(function, inline, allowed):
    with nullcontext() if allowed else pytest.raises(Exception, match="returning of array"):
        assert compiler.cubin(calling(function, inline), compiler.signature_of((ones(), ones())), (9, 0))
