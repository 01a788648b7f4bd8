"""The copy engine: tiles in and out, clipped to their array."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine import races, shadow
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.hopper.barriers import Barriers, one_array
from fa_course.emulator.machine.hopper.clocks import Deed
from fa_course.emulator.machine.hopper.roles import spell_calls
from fa_course.emulator.machine.hopper.shared import Watch
from fa_course.emulator.machine.hopper.tiles import PIECE, Tile, tile_of
from fa_course.emulator.machine.masks import Mask, at
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.views import Index, View
from fa_course.hardware.hopper import LINE

Map = tuple[View, Any]  # a TensorMap in a running kernel: its array and its rows
SECTOR = 32
COST = 150  # of a copy, in operations for the budget
OUT_FIX = "The thread that called copy_tile_out calls wait_tiles_out(), and a barrier then tells any other threads."


class Box(NamedTuple):
    """The part of a tile that lies inside its global array."""

    array: Array
    rows: slice  # of the tile
    columns: slice
    addresses: ndarray  # of each row
    width: int  # in bytes

    def bytes(self) -> tuple[ndarray, ndarray]:
        """The array's memory as overlapping runs of a row's length, and which of them the rows are."""
        return np.lib.stride_tricks.sliding_window_view(self.array.memory.data, self.width), self.addresses


class Engine:
    def __init__(self, watch: Watch, barriers: Barriers) -> None:
        self.watch, self.barriers, self.roles = watch, barriers, barriers.roles
        self.clocks, self.threads = watch.clocks, watch.threads
        self.log = barriers.log
        self.sent: dict[int, list[int]] = {}  # by thread: the event of its last copy out
        self.latest: dict[int, tuple[int, Deed]] = {}  # by column: the last copy, and the thread that started it

    def copy_in(
        self, site: Site, mask: Mask, view: View, tensor_map: Map, corner: Index, barriers: View, index: Index
    ) -> None:
        calls = self.roles.here()
        for barrier, members in self.barriers.find(mask, barriers, index):
            for thread in members.tolist():
                tile, phase = tile_of(view, mask, thread), barrier.phase.number
                box, lines = self._box(site, thread, tile, tensor_map, corner, "load"), tile.lines(thread)
                clock = self.clocks.tell(np.array([thread]))
                self._require_no_barrier(thread, tile, lines)
                barrier.phase.events += self.log.add("copy in", tile.name)
                barrier.phase.tiles.append(tile.name)
                self.barriers.count_bytes(barrier, thread, clock, len(lines) * LINE)
                self.watch.overwrite(site, thread, clock, lines, f"starts a copy into `{tile.name}`")
                matrix = np.zeros((tile.rows, tile.columns), tile.array.dtype)
                if box is not None:
                    self._use_global(site, thread, box, None)
                    runs, rows = box.bytes()
                    matrix[box.rows, box.columns] = runs[rows].view(matrix.dtype)
                tile.store(matrix)
                fix = f"First call wait_phase for phase {phase} of {barrier.name}, on which that copy is counted."
                deed = Deed(barrier.column, phase + 1, f"the copy into `{tile.name}`", calls, fix)
                self.watch.fill(lines, deed)
                self.latest[deed.column] = thread, deed

    def copy_out(self, site: Site, mask: Mask, tensor_map: Map, corner: Index, view: View, add: bool = False) -> None:
        calls, threads = self.roles.here(), np.flatnonzero(mask.lanes).tolist()
        first = tile_of(view, mask, threads[0])  # the tiles that a role's warps send together are one event
        self.sent |= dict.fromkeys(threads, self.log.add("copy out", first.array.name if threads[1:] else first.name))
        for thread in threads:
            tile, column = tile_of(view, mask, thread), self.clocks.column(("out", thread))
            box = self._box(site, thread, tile, tensor_map, corner, "store")
            count = self.latest[column][1].count + 1 if column in self.latest else 1
            deed = Deed(column, count, f"the copy out of `{tile.name}`", calls, OUT_FIX)
            clock = self.clocks.tell(np.array([thread]))
            self.watch.read(site, thread, clock, tile.lines(thread), f"starts a copy out of `{tile.name}`", deed)
            if box is not None:
                tile.require_written(thread, "starts a copy out of", box.rows, box.columns)
                self._use_global(site, thread, box, tile.load()[box.rows, box.columns].copy().view(np.uint8), add)
            self.latest[column] = thread, deed

    def wait_out(self, mask: Mask) -> None:
        senders = [thread for thread in self.sent if mask.lanes[thread]]
        for thread in senders:
            column = self.clocks.column(("out", thread))
            self.clocks.table[thread, column] = self.latest[column][1].count
        if senders:
            self.log.add("wait", "copy", [event for thread in senders for event in self.sent.pop(thread)])

    def require_done(self) -> None:
        """At a block's end, its shared memory goes to the next block."""
        for thread, deed in self.latest.values():
            if self.clocks.table[:, deed.column].max() < deed.count:
                text = f"starts {deed.text} ({spell_calls(deed.calls)}), and its block ends before anyone waits for it."
                raise self.threads.error("race", thread, text, deed.fix).locate_call(deed.calls)

    def _require_no_barrier(self, thread: int, tile: Tile, lines: ndarray) -> None:
        covered = set(lines.tolist())
        for address, barrier in self.barriers.by_address.items():
            if address // LINE in covered:
                deed = f"starts a copy into `{tile.name}`, which overlaps the barrier {barrier.name}."
                raise self.threads.error(
                    "race", thread, deed, "Put the barriers after the last tile, counting in bytes."
                )

    def _box(self, site: Site, thread: int, tile: Tile, tensor_map: Map, corner: Index, kind: str) -> Box | None:
        """Check and count a copy. None if all of the tile is outside the array."""
        array, rows = one_array(tensor_map[0], thread), at(tensor_map[1], thread)
        assert isinstance(array, Array)
        *outer, row, column = where = tuple(np.array([at(i, thread) for i in corner]).astype(np.int32).tolist())
        if rows != tile.rows:
            deed = f"copies the tile `{tile.name}` of {tile.rows} rows with `{array.name}`, a map for tiles of {rows}."
            raise self.threads.error("out_of_bounds", thread, deed, f"Make the map as TensorMap(array, {tile.rows}).")
        if column * array.unit % PIECE.itemsize:
            deed = f"copies a tile at {where} of `{array.name}`, whose column is not on a multiple of 16 bytes."
            fix = f"Start at a column that is a multiple of {PIECE.itemsize // array.unit}."
            raise self.threads.error("misaligned", thread, deed, fix)
        if kind == "store" and min(where) < 0:
            deed = f"copies a tile out to {where} of `{array.name}`."
            raise self.threads.error("out_of_bounds", thread, deed, "Only a copy in may have a negative corner.")
        site.recorder.budget.operations += COST
        site.count("tile_copies", 1, array.name)
        top, bottom = max(row, 0), min(row + rows, array.shape[-2])
        left, right = max(column, 0), min(column + tile.columns, array.shape[-1])
        if top >= bottom or left >= right or not all(0 <= i < n for i, n in zip(outer, array.shape, strict=False)):
            return None
        start = array.offset + sum(i * stride for i, stride in zip((*outer, 0, left), array.strides, strict=True))
        addresses, width = start + np.arange(top, bottom) * array.strides[-2], (right - left) * array.unit
        site.recorder.budget.places.add(int(addresses[0]))
        firsts, lasts = addresses // SECTOR, (addresses + width - 1) // SECTOR
        sectors = int((lasts - firsts + 1).sum() - (firsts[1:] == lasts[:-1]).sum())
        for family in ("global", "tile"):
            site.count(f"{family}_{kind}_bytes", len(addresses) * width, array.name)
            site.count(f"{family}_{kind}_sectors", sectors, array.name)
        return Box(array, slice(top - row, bottom - row), slice(left - column, right - column), addresses, width)

    def _use_global(self, site: Site, thread: int, box: Box, data: ndarray | None, add: bool = False) -> None:
        """Show the race detector each row as an access by the thread, and write or add `data` if there is any."""
        threads, memory, rows = self.threads, box.array.memory, len(box.addresses)
        if data is not None and not memory.data.flags.writeable:
            message = f"the kernel writes to `{box.array.name}`, which is read-only."
            raise KernelError("launch", message, "Pass a writeable array, such as a copy.")
        if memory.shadow is None:
            return
        time = threads.time if data is None else shadow.IN_FLIGHT  # nothing in a kernel waits until it has arrived
        stamp, verb = time << shadow.TIME_SHIFT, "reads" if data is None else "writes"
        if add and data is not None:
            runs = np.lib.stride_tricks.sliding_window_view(memory.data, box.width, writeable=True)
            runs[box.addresses] = (runs[box.addresses].view(np.float32) + data.view(np.float32)).view(np.uint8)
            stamp, verb, data = threads.time << shadow.TIME_SHIFT | 1 << shadow.ATOMIC_SHIFT, "adds to", data[:, :0]
        access = (
            memory.shadow, memory.crowd, 0, box.addresses, np.ones(rows, bool), memory.shift, box.width >> memory.shift,
            stamp | site.stamp, False, threads.identities[[thread] * rows],
            threads.clocks[[thread >> 5] * rows], threads.met[[thread] * rows], threads.fences,
        )  # fmt: skip
        problem, row, stamp = (
            shadow.check_read(*access) if data is None else shadow.check_write(*access, memory.data, data)
        )
        if problem:
            addresses = np.full(threads.size, box.addresses[row])
            raise races.explain(box.array, site, verb, addresses, problem, thread, stamp)
