"""The tile sizes of `tuned`: those that a search tries, and those used without one."""

from typing import NamedTuple

from fa_course.hardware import Device
from fa_course.kernels.attention.parts.half_tiles import keys_that_fit, tile_width
from fa_course.kernels.common.warp import WARP

BUFFERS = 2  # for K, and as many for V
REGISTERS, MOST_REGISTERS = Device.registers_per_multiprocessor, 255  # of a multiprocessor, and of a thread
SPARE_REGISTERS = 60  # for fragments of K and V on their way, maxima, sums and addresses


class Tiles(NamedTuple):
    """A block's share of the work."""

    warps: int
    rows_per_warp: int
    keys_per_tile: int
    blocks: int = 2  # that a multiprocessor must have registers for

    @property
    def rows_per_block(self) -> int:
        return self.warps * self.rows_per_warp

    @property
    def name(self) -> str:
        """As in "4x32x64-2": warps, query rows a warp, keys a tile, and blocks."""
        return "{}x{}x{}-{}".format(*self)

    def shared_bytes(self, head_dim: int) -> int:
        return 2 * (self.rows_per_block + 2 * BUFFERS * self.keys_per_tile) * tile_width(head_dim)

    def keeps_queries(self, head_dim: int) -> bool:
        """Whether a lane has registers for its share of Q, beside the output, the scores and the weights."""
        # A row takes 4 + 2 bytes for each column (output and Q) and as many for each key (score and weight).
        needed = self.rows_per_warp * 6 * (head_dim + self.keys_per_tile) // (4 * WARP)
        return needed + SPARE_REGISTERS <= min(MOST_REGISTERS, REGISTERS // (self.blocks * self.warps * WARP))

    def fits(self, head_dim: int, device: Device) -> bool:
        """Whether a multiprocessor has shared memory for all of its `blocks`."""
        return device.blocks_that_fit(self.shared_bytes(head_dim)) >= self.blocks

    def fitted(self, head_dim: int, device: Device) -> "Tiles":
        """The same, with fewer keys a tile if the device's shared memory has no room for even one block."""
        keys = keys_that_fit(self.keys_per_tile, head_dim, lambda d, n: Tiles(*self[:2], n).shared_bytes(d), device)
        return self._replace(keys_per_tile=keys)


CANDIDATES = (
    Tiles(4, 16, 64), Tiles(8, 16, 64), Tiles(4, 32, 32), Tiles(4, 32, 48), Tiles(4, 32, 64), Tiles(4, 32, 128),
    Tiles(4, 32, 48, 3), Tiles(4, 32, 64, 3),
    Tiles(4, 16, 32), Tiles(8, 32, 48, 1), Tiles(8, 32, 16, 1), Tiles(8, 16, 48, 1), Tiles(8, 16, 16, 1),
)  # fmt: skip

# For d up to 64 and up to 128. Each keeps 8 warps on a multiprocessor; tools/small_gpus.py compares the candidates.
H100 = {64: Tiles(4, 32, 64), 128: Tiles(4, 32, 32)}  # and a B200
A100 = {64: Tiles(4, 32, 48), 128: Tiles(4, 32, 32)}  # 64 keys would fit, and spill a register
RTX = {64: Tiles(4, 32, 48), 128: Tiles(8, 16, 48, 1)}  # 100 KiB of shared memory
SAFE = {64: Tiles(8, 32, 48, 1), 128: Tiles(8, 16, 16, 1)}  # a T4's 64 KiB


def shipped_tiles(head_dim: int, device: Device) -> Tiles:
    """The tiles for a GPU that has not been searched: the largest of which a multiprocessor holds all the blocks."""
    size, largest = 64 if head_dim <= 64 else 128, H100 if device.compute_capability >= (9, 0) else A100
    return next((table[size] for table in (largest, RTX) if table[size].fits(size, device)), SAFE[size])
