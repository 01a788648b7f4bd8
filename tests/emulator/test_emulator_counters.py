"""Counters against Nsight Compute's readings and against arithmetic, and the rest of what a trace holds."""

import json
from pathlib import Path

import numpy as np
import pytest
from numba import cuda, float32
from scalar_access_kernels import CASES, global_stride, tile_transpose

from fa_course.emulator import Trace, trace, traffic

READINGS = json.loads(Path(__file__).with_name("scalar_access_h100.json").read_text(encoding="utf-8"))


def run(kernel, grid, block, p):
    return trace(kernel)[grid, block](np.arange(8192, dtype=np.float32), np.zeros(8192, np.float32), p)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].__name__}({case[3]})")
def test_counters_equal_the_h100s(case):
    counted, expected = run(*case).counts(), READINGS[f"{case[0].__name__}({case[3]})"]
    assert {name: counted[name] for name in expected} == expected
    assert all(type(count) is int for count in counted.values())


def test_sectors_and_wavefronts_of_random_addresses():
    rng = np.random.default_rng(0)
    for span in (8, 64, 4096):
        addresses, active = 4 * rng.integers(0, span, 256), rng.random(256) < 0.7
        warps = [np.unique(addresses[i : i + 32][active[i : i + 32]]) for i in range(0, 256, 32)]
        assert traffic.count_sectors(addresses, active) == sum(len(np.unique(warp // 32)) for warp in warps)
        assert traffic.count_wavefronts(addresses, active, 4, True)[0] == sum(
            np.bincount(w // 4 % 32).max() for w in warps
        )


def test_a_repeated_pattern_is_counted_at_each_offset():
    @cuda.jit
    def slide(x, out):
        total = float32(0)
        for shift in range(64):
            total += x[shift, cuda.threadIdx.x]
        out[cuda.threadIdx.x] = total

    t = trace(slide)[1, 32](np.ones((64, 33), np.float32), np.zeros(32, np.float32))
    assert t.global_load_sectors == 8 * 4 + 56 * 5  # every eighth row starts on a sector


@cuda.jit(device=True)
def doubled(x, i):
    return x[i] * float32(2) + float32(1)


@cuda.jit
def staged(x, out):
    tile = cuda.shared.array(64, float32)
    t = cuda.threadIdx.x
    tile[t] = doubled(x, t)
    cuda.syncthreads()
    if t < 40:
        out[cuda.blockIdx.x, t] = tile[63 - t]


def trace_staged():
    return trace(staged)[3, 64](np.ones(64, np.float32), np.zeros((3, 40), np.float32))


def test_counts_by_line_and_by_array():
    t = trace_staged()
    load = t.lines_with("return x[i]")
    assert (load.global_load_requests, load.flops, load.fmas, load.warp_statements) == (6, 2 * 192, 192, 6)
    store = t.lines_with("out[cuda.blockIdx.x, t]")
    assert (store.active_lanes, store.warp_statements, store.global_store_bytes) == (120, 6, 480)
    assert set(t.by_array) == {"x", "out", "tile"}
    assert t.by_array["tile"].shared_store_wavefronts == 6
    assert (t.barriers, t.shared_bytes) == (3, 256)
    assert [source.name for source in t.sources] == ["staged", "doubled"]
    for name, total in t.counts().items():
        assert sum(getattr(line, name) for line in t.by_line.values()) == total


def test_statements_are_counted_through_loops_and_jumps():
    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        total = 0
        for i in range(3):
            for j in range(t):
                if j == 4:
                    break
                total += 0.5 * i
        out[t] = total

    t = trace(kernel)[1, 8](np.zeros(8))
    assert t.lines_with("total += ").active_lanes == 3 * sum(min(thread, 4) for thread in range(8))
    assert t.lines_with("total += ").warp_statements == 3 * 4
    assert t.lines_with("out[t]").active_lanes == 8


def test_traces_add_up():
    first, second = trace_staged(), run(global_stride, 2, 64, 2)
    both = sum([first, second, Trace()])
    assert both.global_load_sectors == first.global_load_sectors + second.global_load_sectors
    assert set(both.by_array) == {"x", "out", "tile", "src", "dst"}
    assert [launch.kernel for launch in both.launches] == ["staged", "global_stride"]
    assert (first + first).lines_with("tile[t] =").shared_store_requests == 12


def test_samples_hold_what_each_lane_touched():
    t = run(tile_transpose, 1, (32, 32), 32)
    sample = next(s for s in t.samples if (s.array, s.kind, s.warp) == ("tile", "load", 1))
    assert sample.addresses.tolist() == [4 * (32 * lane + 1) for lane in range(32)]
    assert (sample.cost, sample.width, sample.active.all()) == (32, 4, True)
    assert t.bank_conflicts == 31 * 32


def test_readers_and_writers_of_small_arrays():
    uses = trace_staged().arrays
    assert uses["tile"].last_writer.tolist() == list(range(64))
    assert uses["tile"].first_reader.tolist() == [-1] * 24 + list(range(39, -1, -1))
    assert uses["out"].last_writer[2, 5] == 2 * 64 + 5
    assert uses["x"].first_reader.tolist() == list(range(64))


def test_counters_do_not_depend_on_how_blocks_are_batched(monkeypatch):
    together = trace_staged()
    monkeypatch.setattr("fa_course.emulator.launch.BATCH_THREADS", 64)
    assert trace_staged() == together


@pytest.mark.parametrize(
    "step, sectors, collisions, chain, wavefronts",
    [(0, 4, 124, 128, 128), (1, 16, 0, 1, 4), (2, 32, 0, 1, 8), (32, 128, 0, 1, 128)],
)
def test_atomics_are_counted_with_their_contention(step, sectors, collisions, chain, wavefronts):
    @cuda.jit
    def kernel(out, step):
        bins = cuda.shared.array(4096, float32)
        bins[cuda.threadIdx.x * step] = 0
        cuda.syncthreads()
        cuda.atomic.add(bins, cuda.threadIdx.x * step, 1)
        cuda.atomic.add(out, cuda.grid(1) * step, 1)

    t = trace(kernel)[2, 64](np.zeros(4096, np.float32), step)
    out, bins = t.by_array["out"], t.by_array["bins"]
    assert (out.global_atomic_requests, out.global_atomic_bytes, out.global_atomic_sectors) == (4, 512, sectors)
    assert (out.global_atomic_collisions, out.global_atomic_chain) == (collisions, chain)
    assert (bins.shared_atomic_requests, bins.shared_atomic_bytes) == (4, 512)
    assert (bins.shared_atomic_collisions, bins.shared_atomic_wavefronts) == (collisions, wavefronts)
    assert (t.atomics, t.global_store_sectors, t.global_bytes_moved, t.shared_load_requests) == (256, 0, 0, 0)
