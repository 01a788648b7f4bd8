"""Each step of the fp32 attention ladder shows its one idea in the counters, or in the compiler's report."""

from functools import cache

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import EMULATED, PROFILES
from fa_course.kernels.attention import flash_v1, shared_tiles

N, D = 128, 64
TILED = ("shared_tiles", "flash_v1", "register_tiles", "shared_reuse", "vectorized", "padded", "double_buffered")
LADDER = ("naive", "coalesced", "online_softmax", *TILED, "half_precision", "masked_fp32")


def step(name):
    return fa.step("attention", name)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@cache
def counted(name, n=N, d=D, **options):
    return fa.trace_step(step(name), *normal(3, n, d), **options)


def run(name, q, k, v, device, **options):
    """A step's result, with the tiles that it picks for `device`."""
    out = np.full_like(q, np.nan)
    for launch in step(name).plan(q, k, v, out, device=device, **options):
        assert not fa.trace(launch.kernel)[launch.grid, launch.block, 0, launch.shared_bytes](*launch.args).warnings
    return out


def test_naive_touches_a_sector_for_each_lane():
    assert counted("naive").by_array["q"].load_sectors_per_request == 32
    assert counted("naive").store_sectors_per_request == 32


def test_coalesced_uses_every_byte_of_its_sectors():
    after = counted("coalesced")
    assert after.load_sectors_per_request == after.store_sectors_per_request == 4
    assert after.global_load_sectors < counted("naive").global_load_sectors / 3


def test_online_softmax_reads_the_keys_once():
    before, after = counted("coalesced"), counted("online_softmax")
    assert 2 * after.by_array["k"].global_load_requests == before.by_array["k"].global_load_requests
    assert 2 * after.shuffles == before.shuffles


@pytest.mark.parametrize("name", ["k", "v"])
def test_shared_tiles_loads_once_for_a_whole_block(name):
    before, after = counted("online_softmax").by_array[name], counted("shared_tiles").by_array[name]
    assert after.global_load_sectors * shared_tiles.ROWS_PER_BLOCK == before.global_load_sectors


def test_flash_v1_reads_the_keys_once_but_has_one_block_and_rewrites_its_output():
    ours, theirs = counted("shared_tiles"), counted("flash_v1")
    assert (flash_v1.ROWS_PER_BLOCK, flash_v1.KEYS_PER_TILE) == (
        shared_tiles.ROWS_PER_BLOCK,
        shared_tiles.KEYS_PER_TILE,
    )
    assert (theirs.launches[0].grid[0], ours.launches[0].grid[0]) == (1, N // shared_tiles.ROWS_PER_BLOCK)
    assert theirs.by_array["k"].global_load_bytes == 4 * N * D
    assert theirs.by_array["out"].global_store_bytes == N // flash_v1.KEYS_PER_TILE * ours.global_store_bytes


def test_register_tiles_needs_fewer_shared_loads_and_shuffles_for_the_same_arithmetic():
    before, after = counted("shared_tiles"), counted("register_tiles")
    assert before.fmas == after.fmas == 2 * N * N * D
    assert after.shared_load_requests < before.shared_load_requests / 3
    assert after.shuffles < before.shuffles / 50


def test_shared_reuse_takes_less_shared_memory_for_the_same_work():
    before, after = counted("register_tiles"), counted("shared_reuse")
    assert after.shared_bytes < before.shared_bytes
    assert after.shared_load_requests == before.shared_load_requests
    assert after.global_load_requests == before.global_load_requests


def test_vectorized_moves_the_same_bytes_in_a_quarter_of_the_requests():
    before, after = counted("shared_reuse"), counted("vectorized")
    for kind in ("global_load", "global_store", "shared_load"):
        requests = getattr(after, f"{kind}_requests")
        assert getattr(after, f"{kind}16_requests") == requests == getattr(before, f"{kind}_requests") / 4
        assert getattr(after, f"{kind}_bytes") == getattr(before, f"{kind}_bytes")


def test_vectorized_loads_unaligned_rows_a_number_at_a_time():
    trace = counted("vectorized", 20, 63)
    assert trace.global_load16_requests == trace.global_store16_requests == 0
    assert trace.shared_load16_requests == trace.shared_load_requests > 0


@pytest.mark.parametrize("d", [21, 64, 80, 128])
def test_padded_has_no_bank_conflicts(d):
    before, after = counted("vectorized", 32, d), counted("padded", 32, d)
    assert after.bank_conflicts == 0
    assert after.shared_load_wavefronts < before.shared_load_wavefronts / 2


def test_double_buffered_has_one_barrier_for_each_tile_and_not_two():
    before, after = counted("padded"), counted("double_buffered")
    assert 2 * after.barriers == before.barriers
    assert after.global_load_sectors == before.global_load_sectors
    assert after.bank_conflicts == 0


def test_half_precision_halves_the_global_traffic():
    before, after = counted("double_buffered"), counted("half_precision")
    for name in ("q", "v"):  # and k, but for one more fetch after each block's last tile
        assert 2 * after.by_array[name].global_load_bytes == before.by_array[name].global_load_bytes
    assert after.global_load_sectors < 0.55 * before.global_load_sectors
    assert 2 * after.global_store_bytes == before.global_store_bytes
    assert after.global_load16_requests == after.global_load_requests


def test_half_precision_sums_in_float32():
    """In float16, 2048 + 1 is 2048: the sum of these values would stop growing there."""
    q, k, v = np.zeros((1, 4), np.float16), np.zeros((2304, 4), np.float16), np.ones((2304, 4), np.float16)
    assert (fa.attention(q, k, v, step="half_precision") == 1).all()


def test_masked_fp32_skips_hidden_tiles():
    full, causal = counted("masked_fp32", 256, 32), counted("masked_fp32", 256, 32, causal=True)
    tiles = full.launches[0].grid[0]
    assert tiles == 4
    assert causal.fmas / full.fmas == (tiles + 1) / (2 * tiles)
    assert causal.async_copies == causal.global_load_requests
    assert causal.bank_conflicts == 0


def test_masked_fp32_masks_only_the_diagonal_tiles():
    """Four times the length has ten times the tiles, and four times the work on masks."""
    short, long = (counted("masked_fp32", n, 32, causal=True).lines_with("last_seen") for n in (64, 256))
    assert long.warp_statements == 4 * short.warp_statements > 0


def test_masked_fp32_starts_with_the_longest_block():
    out = counted("masked_fp32", 128, 32, causal=True).arrays["out"]
    blocks = out.last_writer.reshape(128, 32)[:, 0] // out.threads_per_block
    assert (blocks[0], blocks[-1]) == (1, 0)


@pytest.mark.parametrize("architecture_name", ["sm_75", "sm_90"])
@pytest.mark.parametrize(
    ("dtype", "d", "offset"), [("f4", 64, 21), ("f4", 7, -140), ("f4", 128, 0), ("f2", 40, -3), ("f2", 7, 100)]
)
def test_masked_fp32_is_right_with_each_gpus_tiles(dtype, d, offset, architecture_name):
    q, (k, v) = normal(4, 150, d, dtype=dtype), normal(2, 2, 135, d, dtype=dtype, seed=1)
    out = run("masked_fp32", q, k, v, PROFILES[architecture_name], causal=True, query_offset=offset)
    expected = fa.reference("attention", q, k, v, causal=True, query_offset=offset)
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-5 if dtype == "f4" else 2e-3)
    assert not out[:, : max(-offset, 0)].any()


@pytest.mark.parametrize("name", LADDER)
def test_no_step_keeps_an_n_by_n_array(name):
    n, d = 4096, 8
    arrays = np.zeros((4, 1, n, d), step(name).precision.replace("fp", "float"))
    for launch in step(name).plan(*arrays, device=EMULATED):
        assert max(np.size(arg) for arg in launch.args) == n * d


@pytest.mark.parametrize("device", PROFILES.values(), ids=PROFILES)
@pytest.mark.parametrize("name", LADDER[6:])
def test_every_head_size_fits_every_gpu(name, device):
    for d in range(1, 129):
        arrays = np.empty((4, 1, 256, d), step(name).precision.replace("fp", "float"))
        (launch,) = step(name).plan(*arrays, device=device)
        assert 0 < launch.shared_bytes <= device.shared_bytes_per_block


@pytest.mark.compiler
def test_shared_reuse_fits_more_blocks():
    before, after = fa.compiler_report([step("register_tiles"), step("shared_reuse")], architecture="sm_90")
    assert before.limited_by == "shared memory"
    assert after.blocks_per_multiprocessor > before.blocks_per_multiprocessor
    assert before.stack_bytes == after.stack_bytes == 0


@pytest.mark.compiler
def test_vectorized_compiles_to_16_byte_loads():
    before, after = fa.compiler_report([step("shared_reuse"), step("vectorized")], architecture="sm_90")
    assert before.count("LDS.128") == before.count("LDG.128") == 0
    assert after.count("LDS.128") == after.count("LDS") > 0
    assert after.count("LDG.128") == after.count("LDG") > 0
