"""Swizzled tiles: what the hardware asks of one, and where its rows and columns lie."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine import shadow
from fa_course.emulator.machine.arrays import SHARED_FIX, Array
from fa_course.emulator.machine.hopper.barriers import one_array
from fa_course.emulator.machine.masks import Mask, at
from fa_course.emulator.machine.views import View
from fa_course.hardware.hopper import LINE

PIECE = np.dtype("V16")
PIECES = LINE // PIECE.itemsize  # in a line
PERIOD = 8 * LINE  # of the swizzle, in bytes
SHAPE_FIX = f"A swizzled tile has the shape (strips, rows, {LINE} // itemsize), with no padding."
ALIGNMENT_FIX = (
    f"Give the shared array alignment={PERIOD}, put the tiles before anything smaller, and start each at a multiple of "
    "8 rows."
)


@lru_cache(maxsize=64)
def _pieces(strips: int, rows: int, lines_apart: int) -> ndarray:
    """For each row, where its pieces lie from the tile's start on."""
    row, strip, piece = np.ogrid[:rows, :strips, :PIECES]
    return ((strip * lines_apart + row) * PIECES + (piece ^ row % 8)).reshape(rows, -1)


class Tile(NamedTuple):
    """A swizzled tile, in lines of its block's shared memory."""

    array: Array
    first: int
    strips: int
    rows: int
    lines_apart: int  # from one strip to the next

    @property
    def columns(self) -> int:
        return self.strips * LINE // self.array.unit

    @property
    def name(self) -> str:
        """With its stage, if it is one of an array of tiles."""
        label = self.array.label
        staged = len(label.shape) == 4 and label.shape[0] > 1
        return label.name + (f"[{(self.first * LINE - label.start) // label.strides[0]}]" if staged else "")

    def part(self, first_row: int, rows: int, columns: int) -> "Tile":
        return self._replace(first=self.first + first_row, rows=rows, strips=-(-columns * self.array.unit // LINE))

    def lines(self, thread: int) -> ndarray:
        """The lines that it covers, which must be inside the shared array."""
        array, end = self.array, (self.first + (self.strips - 1) * self.lines_apart + self.rows) * LINE
        low, high = array.extent
        if self.first * LINE < low or end > high:
            deed = (
                f"uses bytes {self.first * LINE - low:,} to {end - low:,} of the array behind the tile `{self.name}`, "
                f"which has {high - low:,}."
            )
            raise array.threads.error("out_of_bounds", thread, deed, SHARED_FIX)
        return (self.first + np.arange(self.strips)[:, None] * self.lines_apart + np.arange(self.rows)).ravel()

    def _places(self) -> tuple[ndarray, ndarray]:
        return self.array.memory.typed(PIECE)[self.first * PIECES :], _pieces(self.strips, self.rows, self.lines_apart)

    def load(self) -> ndarray:
        """As a plain matrix."""
        memory, pieces = self._places()
        return memory.take(pieces).view(self.array.dtype)

    def require_written(self, thread: int, doing: str, rows: slice, columns: slice) -> None:
        memory, pieces = self.array.memory, self._places()[1]
        assert memory.shadow is not None
        writers = memory.shadow[self.first * LINE >> memory.shift : -1, shadow.WRITER]
        writers = writers.reshape(-1, PIECE.itemsize >> memory.shift)[pieces]
        writers = writers.reshape(self.rows, self.columns, -1)[rows, columns]
        if not writers.all():
            row, column, _ = np.argwhere(writers == 0)[0]
            deed = f"{doing} `{self.name}`, but nothing has written its row {row}, column {column}."
            fix = "Fill the tile first, with copy_tile_in or through `swizzled`, and check which stage this is."
            raise self.array.threads.error("uninitialized", thread, deed, fix)

    def store(self, matrix: ndarray) -> None:
        memory, pieces = self._places()
        memory[pieces] = matrix.view(PIECE)


def tile_of(view: View, mask: Mask, thread: int) -> Tile:
    """The tile that one of the active threads means."""
    array = one_array(view, thread)
    if not isinstance(array, Array) or array.space != "shared":
        raise KernelError("unsupported", f"a tile lies in shared memory, and `{array.name}` does not.", SHAPE_FIX)
    if array is view:
        array.locate(mask, (0, 0, 0), "uses the tile")
    shape, strides = (tuple(at(n, thread) for n in part) for part in (array.shape, array.strides))
    if shape[2] * array.unit != LINE or strides[1:] != (LINE, array.unit):
        deed = f"uses `{array.name}` as a tile, but it has the shape {shape} and the strides {strides} in bytes."
        raise array.threads.error("misaligned", thread, deed, SHAPE_FIX)
    start = array.offset + int(array.offsets[thread])
    for strip in range(min(shape[0], 2)):
        if excess := (start + strip * strides[0]) % PERIOD:
            which = "second strip" if strip else "start"
            deed = f"uses the tile `{array.name}`, whose {which} is {excess} bytes past a multiple of {PERIOD}."
            raise array.threads.error("misaligned", thread, deed, ALIGNMENT_FIX)
    return Tile(array, start // LINE, shape[0], shape[1], strides[0] // LINE)
