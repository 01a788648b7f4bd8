"""Fused or unfused: which is faster for a head of more than 128 columns.

A fused step reads all the keys again for every few queries, and one block walks through them alone. The unfused step
transposes K, launches four kernels and fills out its queries to whole matmul tiles. So fusing wins for few queries a
head, and for small problems. The estimates are in microseconds, fitted to a Hopper GPU; only their ratio is used.
"""

import math
from collections.abc import Mapping
from typing import Any

from fa_course.hardware import Device
from fa_course.kernels.step import ceil_div, round_up

from .base import Shape

TILE = 128  # of keys in a fused step, and of rows in a float16 matmul
FP32_ROWS = 64  # of the float32 matmul's small tile
FITTED_MULTIPROCESSORS = 132


def fastest(precision: str, q: Shape, k: Shape, options: Mapping[str, Any], device: Device) -> str:
    """The step with the lowest estimate."""
    halves = precision == "fp16"
    heads, kv_heads, (n_queries, d), n_keys = math.prod(q[:-2]), math.prod(k[:-2]), q[-2:], k[-2]
    n_seen = n_keys
    if options.get("causal"):  # fused steps skip hidden tiles: count the middle query's keys
        n_seen = max(1, min(n_keys, n_queries // 2 + options["query_offset"] + 1))
    fused = _fused_time(halves, heads, n_queries, n_seen, d, device)
    unfused = _unfused_time(halves, kv_heads, heads // max(kv_heads, 1) * n_queries, n_keys, d, device)
    if unfused < fused:
        return "unfused"
    if halves:
        return "wide_tensor_cores" if device.has_tensor_cores else "wide_tiled"
    return "wide_vectorized"


def _fused_time(halves: bool, heads: int, n_queries: int, n_keys: int, d: int, device: Device) -> float:
    waves = ceil_div(heads * ceil_div(n_queries, 16 if halves else 8), device.multiprocessors)
    if halves:
        return round_up(n_keys, TILE) * waves * d * 1.25e-4
    return round_up(n_keys, TILE) * max(0.12 + d * 7.7e-5, waves * (0.026 + d * 1.35e-4))


def _unfused_time(halves: bool, heads: int, n_rows: int, n_keys: int, d: int, device: Device) -> float:
    flops = 4 * heads * round_up(n_rows, TILE if halves else FP32_ROWS) * round_up(n_keys, TILE) * d
    traffic = heads * n_keys * (n_rows * 12 + d * 2 * (2 if halves else 4))  # the scores, and K's transpose
    busy = flops / (250e6 if halves else 46e6) + traffic / 3e6
    waiting = 8 + (d + n_keys) * (0.01 if halves else 0.028)  # the launches, and one block's way through each matmul
    return waiting + busy * FITTED_MULTIPROCESSORS / device.multiprocessors
