"""Hopper's primitives: the copy engine, barriers that count bytes, and a warpgroup's asynchronous products.

Each is a one-line call into NVIDIA's own headers, which hold the PTX: see `shims.py`. They compile for the H100 and the
H200 alone. The emulator runs them anywhere.
"""

from .barriers import (
    arrive,
    arrive_expecting,
    claim_registers,
    init_barrier,
    proxy_fence,
    release_registers,
    sync_group,
    wait_phase,
)
from .products import (
    PRODUCT_ROWS,
    WARPGROUP,
    WIDTHS,
    accumulator,
    finish_product,
    hold_words,
    round_pair,
    start_product,
    start_product_left_transposed,
    start_product_transposed,
)
from .tiles import LINE, TensorMap, add_tile_out, copy_tile_in, copy_tile_out, load_word, swizzled, wait_tiles_out

__all__ = [
    "LINE", "PRODUCT_ROWS", "WARPGROUP", "WIDTHS", "TensorMap", "accumulator", "arrive", "arrive_expecting",
    "claim_registers", "copy_tile_in", "copy_tile_out", "finish_product", "hold_words", "init_barrier", "load_word",
    "proxy_fence", "release_registers", "round_pair", "start_product", "start_product_transposed", "swizzled",
    "sync_group", "wait_phase", "wait_tiles_out", "add_tile_out", "start_product_left_transposed",
]  # fmt: skip
