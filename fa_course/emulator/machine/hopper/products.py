"""A warpgroup's asynchronous products, and the registers that are theirs until `finish_product`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.hopper.barriers import Barriers, one_array
from fa_course.emulator.machine.hopper.clocks import Deed
from fa_course.emulator.machine.hopper.log import Log
from fa_course.emulator.machine.hopper.roles import Roles, spell_calls, spell_threads
from fa_course.emulator.machine.hopper.shared import Watch
from fa_course.emulator.machine.hopper.tiles import Tile, tile_of
from fa_course.emulator.machine.local import LocalArray
from fa_course.emulator.machine.masks import Mask, at
from fa_course.emulator.machine.numbers import spread, stack
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.views import Index, View
from fa_course.hardware.hopper import PRODUCT_ROWS, WARPGROUP
from fa_course.hardware.hopper.products import DEPTH

WHOLE_GROUP_FIX = (
    "All 128 threads of a warpgroup make this call together: launch whole warpgroups, and branch or return only by "
    "whole warpgroups."
)
REUSE_FIX = (
    "A warpgroup releases a tile only after the finish_product that covers its product, and the writer waits for that."
)
FINISH_FIX = "Call finish_product on its accumulator first. With `pending` 1, the newest product is not waited for."


class Hold(NamedTuple):
    """A product's claim on some elements of a local array."""

    deed: Deed
    cells: range
    sums: bool  # they are its accumulator, and not its left operand


class HeldArray(LocalArray):
    """A local array that a product may be using. All its views share `holds`."""

    def __init__(self, log: Log, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.log = log
        self.holds: list[Hold] = []

    def load(self, site: Any, mask: Mask, index: Index) -> Any:
        if self.holds:
            self.require_free(mask, index, "reads")
        log = self.log
        log.effort += 1
        log.loaded = value = LocalArray.load(self, site, mask, index)
        return value

    def store(self, site: Any, mask: Mask, index: Index, value: Any) -> None:
        if self.holds:
            self.require_free(mask, index, "writes")
        if type(value) is ndarray:  # to move a value or to set a constant is no work
            self.log.effort += -1 if value is self.log.loaded else 1
        LocalArray.store(self, site, mask, index, value)

    def require_written(self, mask: Mask, count: int, fix: str) -> None:
        for element in range(count):
            for cell, lanes in self._cells(mask, (element,), "reads"):
                if self.cells[cell] is None:
                    thread = mask.first(lanes & ~self.storage.partial.get(cell, (None, np.False_))[1])
                    if thread is not None:
                        deed = f"starts a product that reads `{self.name}[{element}]`, which it has not written."
                        raise self.threads.error("uninitialized", thread, deed, fix)

    def require_free(self, mask: Mask, index: Index, verb: str) -> None:
        for cell, lanes in self._cells(mask, index, verb):
            for deed, cells, sums in self.holds:
                if cell in cells and (sums or verb == "writes"):
                    use = "write" if sums else "read"
                    text = f"{verb} `{self.name}` while {deed.text} ({spell_calls(deed.calls)}) may still {use} it."
                    raise self.threads.error("race", int(lanes.argmax()), text, FINISH_FIX)


def as_matrix(elements: ndarray) -> ndarray:
    """The rows that some warps hold, from (element, thread)."""
    parts = elements.reshape(-1, 2, 2, elements.shape[1] // 32, 8, 4)  # 8 columns, half, pair; warp, row, lane of quad
    return parts.transpose(3, 1, 4, 0, 5, 2).reshape(elements.shape[1] // 2, -1)


def as_elements(matrix: ndarray) -> ndarray:
    parts = matrix.reshape(len(matrix) // 16, 2, 8, -1, 4, 2)
    return parts.transpose(3, 1, 5, 0, 2, 4).reshape(-1, 2 * len(matrix))


def round_pair(size: int, dtype: str, first: Any, second: Any) -> ndarray:
    halves = np.empty((size, 2), dtype)
    halves[:, 0], halves[:, 1] = first, second
    return halves.view(np.uint32).ravel().astype(np.int64)


def load_word(site: Site, mask: Mask, array: Any, index: Index) -> ndarray:
    pair = stack(array.load_wide(site, mask, index, 2), array.threads.size, array.dtype)
    return pair.T.copy().view(np.uint32).ravel().astype(np.int64)


def whole_group(roles: Roles, site: Site, mask: Mask, primitive: str, *operands: Any) -> int:
    """Wait until all of the warpgroup is at this call with the same operands, and give its number."""
    threads, first = roles.threads, int(mask.lanes.argmax())
    group = first // WARPGROUP
    inside = slice(group * WARPGROUP, (group + 1) * WARPGROUP)
    present = np.count_nonzero(roles.running[inside]) if mask.count == 32 * mask.warps else mask.count
    if present < WARPGROUP and mask.count < WARPGROUP and (mask.count % 32 or inside.stop > threads.per_block):
        deed = f"calls {primitive} with only {present} of its warpgroup's {WARPGROUP} threads."
        raise threads.error("barrier", first, deed, WHOLE_GROUP_FIX)

    def explain(lanes: ndarray) -> tuple[str, str]:
        absent = spell_threads(inside.start + np.flatnonzero(~lanes[inside]))
        return f"in {primitive}, waiting for {absent} of the same warpgroup.", WHOLE_GROUP_FIX

    meeting = roles.meet((site, group), mask, lambda lanes: bool(lanes[inside].all()), explain, note=operands)
    if any(note != operands for note in meeting.notes):
        raise _disagreement(mask, primitive, roles)
    return group


def _disagreement(mask: Mask, primitive: str, roles: Roles) -> KernelError:
    deed = f"calls {primitive} with other arguments than some threads of its warpgroup."
    fix = "All 128 threads pass the same tiles and numbers. Each warp takes its own 16 of the 64 rows by itself."
    return roles.threads.error("barrier", int(mask.lanes.argmax()), deed, fix)


def _operand(thread: int, tile: Tile, columns: int) -> ndarray:
    tile.require_written(thread, "starts a product from", slice(None), slice(columns))
    return tile.load()[:, :columns]


class Products:
    def __init__(self, watch: Watch, barriers: Barriers) -> None:
        self.watch, self.barriers, self.roles = watch, barriers, barriers.roles
        self.clocks, self.threads = watch.clocks, watch.threads
        self.log = barriers.log
        self.events: dict[int, list[list[int]]] = {}  # of each warpgroup's products
        self.started = np.zeros(self.threads.size, np.int32)  # by each thread
        self.words: dict[int, list[HeldArray]] = {}  # that are held, by the first thread of their role

    def _same(self, mask: Mask, primitive: str, value: Any) -> int:
        value = mask.simplify(value)
        if type(value) is ndarray:
            raise _disagreement(mask, primitive, self.roles)
        return int(value)

    def _tile(self, mask: Mask, primitive: str, view: View) -> Tile:
        members = np.flatnonzero(mask.lanes)
        tile = tile_of(view, mask, members[0])
        if tile.array is not view and one_array(view, members[-1]) is not tile.array:
            raise _disagreement(mask, primitive, self.roles)
        self._same(mask, primitive, tile.array.offsets)
        return tile

    def start(
        self, site: Site, mask: Mask, acc: Any, a: Any, b: View, add: Any, depth: Any = None, by_columns: bool = False
    ) -> None:
        """`depth` is given for a product with the transpose of `b`, and `by_columns` for one with that of `a`."""
        transposed = depth is not None
        primitive, first = (
            "start_product" + "_left" * by_columns + "_transposed" * (transposed or by_columns),
            int(mask.lanes.argmax()),
        )
        acc, columns = one_array(acc, first), 2 * at(acc.shape[0], first)
        right = self._tile(mask, primitive, b)
        left = self._tile(mask, primitive, a) if len(a.shape) == 3 else None
        add, depth = self._same(mask, primitive, add), self._same(mask, primitive, depth) if transposed else right.rows
        self.log.mark()
        group = whole_group(self.roles, site, mask, primitive, right[1:], left and left[1:], add, depth)
        self._require_sizes(first, left or one_array(a, first), right, columns, depth, transposed, by_columns)

        members, calls = np.flatnonzero(mask.lanes), self.roles.here()
        self.barriers.in_step.add(group)
        self.started[members] += 1
        column, text = self.clocks.column(("products", group)), f"warpgroup {group}'s product into `{acc.name}`"
        deed = Deed(column, int(self.started[first]), text, calls, REUSE_FIX)
        right = right.part(0, columns, depth) if transposed else right.part(0, depth, columns)
        self._read_tiles(site, members, left, right, depth, deed, by_columns)

        if left is None:
            rows = as_matrix(self._take_words(site, mask, members, one_array(a, first), depth, deed, right.array.dtype))
        elif by_columns:
            rows = _operand(first, left.part(0, depth, PRODUCT_ROWS), PRODUCT_ROWS).T[members[::2] % WARPGROUP // 2]
        else:
            rows = _operand(first, left.part(first % WARPGROUP // 2, len(members) // 2, depth), depth)
        matrix = _operand(first, right, depth).T if transposed else _operand(first, right, columns)
        sums = np.zeros((columns // 2, self.threads.size), np.float32)
        # In float32, BLAS would round equal columns differently, which the tensor cores never do.
        sums[:, members] = as_elements((rows.astype(np.float64) @ matrix.astype(np.float64)).astype(np.float32))
        self._accumulate(site, mask, acc, sums, bool(add), deed)

        site.recorder.budget.operations += 200 + 2 * columns + columns * depth // 64
        if len(self.events.setdefault(group, [])) < deed.count:  # once for the warpgroup, if each warp is a role
            self.events[group].append(self.log.add("product", acc.name, source=right.name))
            site.count("products", 1)
            site.count("mmas", PRODUCT_ROWS * columns * depth // 16**3)
            site.count("product_shared_bytes", 2 * columns * depth, right.array.name)
            if left is not None:
                site.count("product_shared_bytes", 2 * PRODUCT_ROWS * depth, left.array.name)

    def _require_sizes(
        self, thread: int, a: Any, b: Tile, columns: int, depth: int, transposed: bool, by_columns: bool
    ) -> None:
        if depth <= 0 or depth % DEPTH:
            deed = f"starts a product whose depth is {depth}."
            raise self.threads.error(
                "out_of_bounds", thread, deed, f"Make it a multiple of {DEPTH}, padded with zeros."
            )
        needs = [(b, (columns, depth) if transposed else (depth, columns))]
        if isinstance(a, Tile):
            needs.append((a, (depth, PRODUCT_ROWS) if by_columns else (PRODUCT_ROWS, depth)))
        elif at(a.shape[0], thread) < depth // 4:
            deed = f"starts a product of depth {depth} from `{a.name}`, which has {at(a.shape[0], thread)} words."
            raise self.threads.error("out_of_bounds", thread, deed, f"It takes {depth // 4}: four for every {DEPTH}.")
        for tile, (rows, width) in needs:
            if tile.rows < rows or tile.columns < width:
                deed = f"multiplies {rows} x {width} of the tile `{tile.name}`, which is {tile.rows} x {tile.columns}."
                fix = "Check the accumulator's width, the depth, and whether the product should be the transposed one."
                raise self.threads.error("out_of_bounds", thread, deed, fix)

    def _warps(self, members: ndarray) -> Iterator[ndarray]:
        """Lanes come together for a product, as for `cuda.syncwarp`."""
        for warp in members.reshape(-1, 32):
            self.clocks.share(warp)
            yield warp

    def _read_tiles(
        self, site: Site, members: ndarray, a: Tile | None, b: Tile, depth: int, deed: Deed, by_columns: bool
    ) -> None:
        """Each warp reads all of `b`, and its own rows or columns of `a`."""
        for warp in self._warps(members):
            thread = int(warp[0])
            mine = (0, depth, PRODUCT_ROWS) if by_columns else (thread % WARPGROUP // 2, 16, depth)
            for tile in (b,) if a is None else (a.part(*mine), b):
                doing = f"starts a product from `{tile.name}`"
                self.watch.read(site, thread, self.clocks.table[thread], tile.lines(thread), doing, deed)

    def _take_words(
        self, site: Site, mask: Mask, members: ndarray, a: Any, depth: int, deed: Deed, dtype: np.dtype
    ) -> ndarray:
        if not isinstance(a, HeldArray):
            raise KernelError("unsupported", "a left operand's words lie in a local array.", "Use cuda.local.array.")
        a.require_written(mask, depth // 4, "Fill every word, with round_pair or load_word.")
        words = stack([LocalArray.load(a, site, mask, (i,)) for i in range(depth // 4)], self.threads.size, np.uint32)[
            :, members
        ]
        start = a.offset + int(a.offsets[members[0]])
        a.holds.append(Hold(deed, range(start, start + len(words)), False))
        self.words.setdefault(int(members[0]), []).append(a)
        return np.ascontiguousarray(words)[..., None].view(dtype).transpose(0, 2, 1).reshape(-1, len(members))

    def _accumulate(self, site: Site, mask: Mask, acc: Any, sums: ndarray, add: bool, deed: Deed) -> None:
        acc.holds.clear()  # one product may follow another into the same sums
        if add:
            acc.require_written(
                mask, len(sums), "Clear the accumulator first, or start its first product with add=False."
            )
        for element, value in enumerate(sums):
            if add:
                value = value + spread(LocalArray.load(acc, site, mask, (element,)), self.threads.size, np.float32)
            LocalArray.store(acc, site, mask, (element,), value)
        acc.holds.append(Hold(deed, range(len(sums)), True))

    def finish(self, site: Site, mask: Mask, acc: Any, pending: Any) -> None:
        pending = bool(self._same(mask, "finish_product", pending))
        self.log.mark()
        group, members = whole_group(self.roles, site, mask, "finish_product", pending), np.flatnonzero(mask.lanes)
        column, first = self.clocks.column(("products", group)), int(members[0])
        done = max(int(self.started[first]) - pending, self.clocks.table[first, column])
        for warp in self._warps(members):
            self.clocks.table[warp, column] = done
        if done > 0:
            self.log.add("wait", acc.name, self.events[group][done - 1])
        words = self.words.get(first, [])
        for array in (one_array(acc, first), *words):
            assert isinstance(array, HeldArray)
            array.holds[:] = [hold for hold in array.holds if hold.deed.count > done]
        words[:] = [array for array in words if array.holds]
        site.recorder.budget.operations += 60
