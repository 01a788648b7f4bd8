"""The idea of each softmax, transpose and matmul step shows in the emulator's counters or the compiler's report."""

from dataclasses import replace
from functools import cache

import pytest

import fa_course as fa
from fa_course import ops
from fa_course.hardware import EMULATED

SHAPES = {"softmax": (32, 256), "transpose": (128, 128), "matmul": (128, 128, 256)}
ONE_MULTIPROCESSOR = replace(EMULATED, multiprocessors=1)  # so that a small matmul gets the tiles of a large one


@cache
def trace(ladder, name):
    step = fa.step(ladder, name)
    inputs = ops.operation(ladder).make_inputs(ops.Case(SHAPES[ladder]), step.precision)
    return fa.trace_step(step, *inputs, device=ONE_MULTIPROCESSOR)


def test_softmax_naive_makes_three_scattered_passes():
    naive = trace("softmax", "naive")
    assert naive.global_load_bytes == 3 * naive.global_store_bytes
    assert naive.load_sectors_per_request == 32


def test_softmax_warp_online_makes_two_coalesced_passes():
    warp = trace("softmax", "warp_online")
    assert warp.global_load_bytes == 2 * warp.global_store_bytes
    assert warp.load_sectors_per_request == warp.store_sectors_per_request == 4
    assert warp.shuffles == 32 * 10 and warp.barriers == warp.shared_bytes == 0


def test_softmax_block_online_spreads_a_row_over_warps_for_one_barrier():
    block = trace("softmax", "block_online")
    assert block.launches[0].grid[0] == block.barriers == 32 and block.launches[0].block[0] > 32
    assert block.global_load_sectors == trace("softmax", "warp_online").global_load_sectors


def test_transpose_naive_scatters_its_stores():
    naive = trace("transpose", "naive")
    assert (naive.load_sectors_per_request, naive.store_sectors_per_request) == (4, 32)


def test_transpose_tiled_coalesces_both_ways_but_reads_one_bank():
    tiled = trace("transpose", "tiled")
    assert tiled.load_sectors_per_request == tiled.store_sectors_per_request == 4
    assert tiled.shared_load_wavefronts == 32 * tiled.shared_load_requests


def test_transpose_padded_has_no_conflicts():
    padded = trace("transpose", "padded")
    assert padded.shared_load_requests == trace("transpose", "tiled").shared_load_requests
    assert padded.bank_conflicts == 0


def test_matmul_coalesced_touches_fewer_sectors_for_the_same_loads():
    naive, coalesced = trace("matmul", "naive"), trace("matmul", "coalesced")
    assert naive.global_load_requests == coalesced.global_load_requests
    assert naive.load_sectors_per_request == (32 + 1) / 2
    assert coalesced.load_sectors_per_request == (1 + 4) / 2


def test_matmul_tiled_loads_each_value_once_a_tile():
    assert 32 * trace("matmul", "tiled").global_load_bytes == trace("matmul", "coalesced").global_load_bytes


@pytest.mark.parametrize(
    ("step", "values"), [("tiled", 2), ("coarsened4", 5 / 4), ("coarsened8", 9 / 8), ("register_tiles", 24 / 128)]
)
def test_matmul_shared_values_for_each_multiply_add(step, values):
    counted = trace("matmul", step)
    assert counted.fmas == 128 * 128 * 256
    assert counted.shared_load_bytes / 4 / counted.fmas == values


@pytest.mark.parametrize("step", ["register_tiles", "double_buffered", "tensor_cores"])
def test_matmul_fast_steps_move_16_bytes_at_a_time(step):
    counted = trace("matmul", step)
    assert counted.global_load16_requests == counted.global_load_requests > 0
    assert counted.global_store16_requests == counted.global_store_requests > 0
    assert counted.by_array["a_shared"].shared_load_conflicts == counted.by_array["b_shared"].shared_load_conflicts == 0


def test_matmul_double_buffered_trades_shared_memory_for_barriers():
    single, double = trace("matmul", "register_tiles"), trace("matmul", "double_buffered")
    assert double.barriers < 0.7 * single.barriers and double.shared_bytes == 2 * single.shared_bytes
    assert double.global_load_sectors == single.global_load_sectors


def test_matmul_tensor_cores_do_all_the_arithmetic():
    counted = trace("matmul", "tensor_cores")
    assert counted.tensor_flops == 2 * 128 * 128 * 256 and counted.fmas == 0
    assert counted.fragment_loads == counted.mmas / 2


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("step", "opcode", "least"),
    [("coarsened8", "FFMA", 256), ("double_buffered", "FFMA", 512), ("tensor_cores", "HMMA", 64)],
)
def test_matmul_unrolls_and_keeps_its_sums_in_registers(step, opcode, least):
    report = fa.compiler_report(fa.step("matmul", step), architecture="sm_90")
    assert report.stack_bytes == 0 and report.hot_loop.count(opcode) >= least
