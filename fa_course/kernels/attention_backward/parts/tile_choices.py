"""The sizes of `tensor_cores`, for each head size and GPU."""

from typing import NamedTuple

from fa_course.hardware import Device
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, PADDING, tile_width
from fa_course.kernels.step import ceil_div

WARPS = 4


class Tiles(NamedTuple):
    keys_per_warp: int  # whose dK and dV it keeps in registers
    queries_per_tile: int  # that are in shared memory together
    queries_at_once: int  # whose scores are in registers together

    @property
    def keys_per_block(self) -> int:
        return WARPS * self.keys_per_warp

    def shared_bytes(self, head_dim: int, value_dim: int) -> int:
        row, queries = tile_width(head_dim) + tile_width(value_dim), self.queries_per_tile
        return 2 * ((self.keys_per_block + queries) * row + self.keys_per_block * (queries + PADDING)) + 2 * 4 * queries

    def share_of_dq(self, head_dim: int) -> tuple[int, int]:
        """The fragments (down, across) of a tile's dQ that one warp takes: as few as can be, and nearly square."""
        down, across = self.queries_per_tile // FRAGMENT, ceil_div(head_dim, FRAGMENT)
        even = [(i, j) for i in range(1, down + 1) for j in range(1, across + 1) if not down % i and not across % j]
        covering = [(i, j) for i, j in even if i * j * WARPS >= down * across]
        return min(covering, key=lambda share: (share[0] * share[1], sum(share)))


# dK and dV take half of a thread's registers: 32 keys a warp at d = 64, and 16 at d = 128. The last of each fits a T4.
NARROW = (Tiles(32, 64, 32), Tiles(16, 64, 64))
WIDE = (Tiles(16, 64, 64), Tiles(16, 32, 32))


def fit_tiles(head_dim: int, value_dim: int, device: Device) -> Tiles:
    """The first choice that lets two blocks share a multiprocessor, or else the first that fits."""
    choices = NARROW if head_dim + value_dim <= 128 else WIDE
    rooms = device.shared_bytes_per_block // 2, device.shared_bytes_per_block
    return next(one for room in rooms for one in choices if one.shared_bytes(head_dim, value_dim) <= room)
