"""16 x 16 x 16 WMMA. Accumulators and A operands live in the lanes, in the layout of real hardware."""

from operator import add
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.masks import Mask, at
from fa_course.emulator.machine.numbers import stack
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.machine.views import Either, Index, View, spell
from fa_course.emulator.native import native
from fa_course.hardware.dtypes import BFLOAT16

with np.errstate(invalid="ignore"):
    _BITS = np.arange(1 << 16, dtype=np.uint16)
    VALUES = {dtype: _BITS.view(dtype).astype(np.float32) for dtype in (np.dtype(np.float16), BFLOAT16)}  # by bits
ELEMENTS = [(element,) for element in range(8)]
_LANES = np.arange(32, dtype=np.int64)
_OPERAND_ROW, _OPERAND_COLUMN = _LANES % 16, _LANES // 16 * 8  # the 8 halves that each lane is taken to read
_PAIRS = [(_LANES // 4 + 8 * (pair % 2), 2 * (_LANES % 4) + 8 * (pair // 2)) for pair in range(4)]  # of an accumulator
WHOLE_WARP_FIX = "Tensor cores need all 32 lanes: use whole warps, and branch or return only by whole warps."


class Fragment:
    """A B operand: one 16 x 16 float32 matrix for each warp, and the type that it was loaded from."""

    def __init__(self, matrices: ndarray, dtype: np.dtype) -> None:
        self.matrices, self.dtype = matrices, dtype

    def merge(self, condition: ndarray, other: "Fragment") -> "Fragment":
        return Fragment(np.where(condition[::32, None, None], self.matrices, other.matrices), self.dtype)


@native
def _multiply(acc: ndarray, words: ndarray, b: ndarray, active: ndarray, halves: ndarray) -> None:
    """acc += A @ B in each active warp. Row `e` of acc, and half `e % 2` of word `e // 2`, are a lane's element `e`."""
    a, product = np.empty((16, 16), np.float32), np.empty((16, 16), np.float32)
    for warp in range(len(b)):
        if not active[32 * warp]:
            continue
        for word in range(4):
            for lane in range(32):
                row, column = (lane >> 2) + 8 * (word & 1), 2 * (lane & 3) + 8 * (word >> 1)
                pair = words[word, 32 * warp + lane]
                a[row, column], a[row, column + 1] = halves[pair & 0xFFFF], halves[pair >> 16 & 0xFFFF]
        product[:] = 0
        for k in range(16):
            for row in range(16):
                factor = a[row, k]
                for column in range(b.shape[2]):
                    product[row, column] += factor * b[warp, k, column]
        for element in range(8):
            for lane in range(32):
                row, column = (lane >> 2) + 8 * (element >> 1 & 1), 2 * (lane & 3) + (element & 1) + 8 * (element >> 2)
                acc[element, 32 * warp + lane] += product[row, column]


def _require_whole_warps(threads: Threads, mask: Mask) -> None:
    if mask.count != 32 * mask.warps:
        present = mask.lanes.reshape(-1, 32).sum(axis=1).repeat(32)
        thread = mask.first(present < 32) or 0
        deed = f"uses the tensor cores with only {present[thread]} of its warp's 32 lanes."
        raise threads.error("barrier", thread, deed, WHOLE_WARP_FIX)


def _first(found: ndarray) -> int | None:
    return int(found.argmax()) if found.any() else None


def _first_unlike_lane_0(offsets: ndarray, active: ndarray) -> int | None:
    return _first(active & (offsets != offsets[::32].repeat(32)))


def _first_off_32_bytes(offsets: ndarray, active: ndarray) -> int | None:
    return _first(active & (offsets & 31 != 0))


def _check_tile(mask: Mask, tile: View, index: Index, verb: str) -> Array:
    """Check what WMMA asks of a tile's place in memory."""
    threads = tile.threads
    if not isinstance(tile, Array) or tile.space != "shared":
        raise KernelError("unsupported", "fragments move only to and from shared memory.", "Copy the tile there first.")
    _require_whole_warps(threads, mask)
    offset, offsets = tile.locate(mask, index, verb, 16)
    apply = threads.memo.apply
    if (thread := apply(_first_unlike_lane_0, offsets, mask.lanes)) is not None:
        deed = f"gives a fragment of `{tile.name}` another index than lane 0 of its warp does."
        raise threads.error("misaligned", thread, deed, "All 32 lanes pass the index of the tile's first element.")
    if (thread := apply(_first_off_32_bytes, apply(add, offsets, offset & 31), mask.lanes)) is not None:
        deed = f"{verb} a fragment of `{tile.name}` at {spell(index, thread, '[]')}, which is not 32-byte aligned."
        fix = "Give the shared array alignment=32, and start each fragment on a multiple of 32 bytes."
        raise threads.error("misaligned", thread, deed, fix)
    uneven = tile.strides[-2] % 16 != 0
    if uneven is not False and (thread := mask.first(uneven)) is not None:
        deed = f"{verb} a fragment of `{tile.name}`, whose rows are {at(tile.strides[-2], thread)} bytes apart."
        raise threads.error("misaligned", thread, deed, "Pad the rows to a multiple of 16 bytes.")
    return tile


def _lane_index(threads: Threads, corner: Index, rows: ndarray, columns: ndarray) -> Index:
    """Each lane's element, given the tile's corner and tables of 32 rows and columns."""
    apply = threads.memo.apply
    row, column = apply(np.take, rows, threads.lane), apply(np.take, columns, threads.lane)
    return (*corner[:-2], apply(add, corner[-2], row), apply(add, corner[-1], column))


def _load_halves(site: Site, mask: Mask, tile: View, index: Index) -> ndarray:
    """A tile's bits, as (warp, left or right half, row, 8 columns)."""
    array = _check_tile(mask, tile, index, "reads")
    rows = _lane_index(tile.threads, index, _OPERAND_ROW, _OPERAND_COLUMN)
    site.count("fragment_loads", mask.warps, array.name)
    return array.read(site, mask, array.place(mask, rows, "reads", 8), 8).view(np.uint16).reshape(-1, 2, 16, 8)


def _as_words(halves: ndarray) -> tuple[ndarray, ...]:
    words = halves.view(np.uint32).reshape(-1, 4, 32)
    return tuple(words.transpose(1, 0, 2).astype(np.int64, order="C").reshape(4, -1)) * 2


def load_a(site: Site, mask: Mask, tile: View, index: Index) -> tuple[ndarray, ...]:
    if isinstance(tile, Either):
        return tile.each(mask, lambda one, part: load_a(site, part, one, index))
    return _as_words(_load_halves(site, mask, tile, index))


def load_a_transposed(site: Site, mask: Mask, tile: View, index: Index) -> tuple[ndarray, ...]:
    if isinstance(tile, Either):
        return tile.each(mask, lambda one, part: load_a_transposed(site, part, one, index))
    columns = _load_halves(site, mask, tile, index).transpose(0, 1, 3, 2).reshape(-1, 16, 2, 8)
    return _as_words(np.ascontiguousarray(columns.transpose(0, 2, 1, 3)))


def load_b(site: Site, mask: Mask, tile: View, index: Index, transposed: bool) -> Fragment:
    if isinstance(tile, Either):
        return tile.each(mask, lambda one, part: load_b(site, part, one, index, transposed))
    halves = _load_halves(site, mask, tile, index).transpose((0, 1, 3, 2) if transposed else (0, 2, 1, 3))
    return Fragment(VALUES[tile.dtype].take(halves.reshape(-1, 16, 16)), tile.dtype)


def elements(site: Site, mask: Mask, array: View, count: int) -> list[Any]:
    """All of a one-dimensional array that must have `count` elements."""
    _require_length(mask, array, count)
    return [array.load(site, mask, (i,)) for i in range(count)]


def _require_length(mask: Mask, array: View, count: int) -> None:
    short = array.shape[0] < count
    if short is not False and (thread := mask.first(short)) is not None:
        deed = f"needs {count} elements of `{array.name}`, but it has {at(array.shape[0], thread)}."
        raise array.threads.error("out_of_bounds", thread, deed, f"Give the array's last axis {count} elements.")


def mma(site: Site, mask: Mask, acc: View, a: Any, b: Fragment) -> None:
    threads = acc.threads
    _require_whole_warps(threads, mask)
    words = stack((a if type(a) is tuple else elements(site, mask, a, 8))[:4], threads.size, np.int64)
    sums = stack(elements(site, mask, acc, 8), threads.size, np.float32)
    _multiply(sums, words, b.matrices, mask.lanes, VALUES[b.dtype])
    for index, value in zip(ELEMENTS, sums, strict=True):
        acc.store(site, mask, index, value)
    site.count("mmas", mask.warps)
    site.recorder.budget.operations += 60


def as_operand(site: Site, mask: Mask, acc: View, dtype: str = "float16") -> tuple[ndarray, ...]:
    halves = stack(elements(site, mask, acc, 8), acc.threads.size, dtype).view(np.uint16).astype(np.int64)
    site.recorder.budget.operations += 60
    return tuple(halves[0::2] | halves[1::2] << 16) * 2


def store_accumulator(site: Site, mask: Mask, tile: View, index: Index, acc: View) -> None:
    if isinstance(tile, Either):
        return tile.each(mask, lambda one, part: store_accumulator(site, part, one, index, acc))
    array, values = _check_tile(mask, tile, index, "writes"), elements(site, mask, acc, 8)
    for pair in range(4):
        array.store_wide(
            site, mask, _lane_index(tile.threads, index, *_PAIRS[pair]), tuple(values[2 * pair : 2 * pair + 2])
        )


def load_accumulator(site: Site, mask: Mask, acc: View, tile: View, index: Index) -> None:
    if isinstance(tile, Either):
        return tile.each(mask, lambda one, part: load_accumulator(site, part, acc, one, index))
    array = _check_tile(mask, tile, index, "reads")
    _require_length(mask, acc, 8)
    site.count("fragment_loads", mask.warps, array.name)
    for pair in range(4):
        for half, value in enumerate(array.load_wide(site, mask, _lane_index(tile.threads, index, *_PAIRS[pair]), 2)):
            acc.store(site, mask, (2 * pair + half,), value)
