"""What the emulator counts, and the lines and arrays that it counts it for.

A *request* is one warp executing one memory instruction. A *sector* is an aligned 32 bytes of global memory. A
*wavefront* is one pass over the 32 banks of shared memory.
"""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import NamedTuple

from fa_course.emulator.errors import KernelWarning


class Location(NamedTuple):
    """A line of source. A plain `(file, line)` tuple finds the same entry of a dict."""

    file: str
    line: int


@dataclass
class Counters:
    """Counts for a whole launch, for one line or for one array.

    An async copy counts as a global load and as a shared store. Atomics count as neither loads nor stores.
    """

    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_load_bytes: int = 0  # what the active threads asked for
    global_load16_requests: int = 0  # those of the requests that move 16 bytes a thread
    global_store_requests: int = 0
    global_store_sectors: int = 0
    global_store_bytes: int = 0
    global_store16_requests: int = 0
    shared_load_requests: int = 0
    shared_load_wavefronts: int = 0
    shared_load_ideal_wavefronts: int = 0  # what the same requests would take with no bank conflicts
    shared_load_bytes: int = 0
    shared_load16_requests: int = 0
    shared_store_requests: int = 0
    shared_store_wavefronts: int = 0
    shared_store_ideal_wavefronts: int = 0
    shared_store_bytes: int = 0
    shared_store16_requests: int = 0
    async_copies: int = 0  # warp-level requests
    fragment_loads: int = 0  # 16 x 16 tiles that a warp loaded from shared memory
    barriers: int = 0  # syncthreads, once for each block that passes it
    shuffles: int = 0  # warp-level shuffles and votes
    atomics: int = 0  # one for each thread
    flops: int = 0  # float adds, subtractions and multiplies by active threads; a fused multiply-add is two
    fmas: int = 0  # multiplies that feed an add in the same expression, one for each thread
    mmas: int = 0  # 16 x 16 x 16 tensor-core products, one for each warp; not part of `flops`
    warp_statements: int = 0  # statements executed, once for each warp with an active lane
    active_lanes: int = 0  # the same, once for each active thread
    _: KW_ONLY
    global_atomic_requests: int = 0
    global_atomic_sectors: int = 0
    global_atomic_bytes: int = 0
    global_atomic_collisions: int = 0  # lanes whose address a lower lane of the same request also updates
    global_atomic_chain: int = 0  # the most updates of any one element, which must take turns; summed over the arrays
    shared_atomic_requests: int = 0
    shared_atomic_wavefronts: int = 0  # the most lanes in one bank: lanes on one word take turns too
    shared_atomic_bytes: int = 0
    shared_atomic_collisions: int = 0
    tile_copies: int = 0  # by Hopper's copy engine, in and out
    tile_load_sectors: int = 0  # these four are part of the global ones, though no thread makes a request for them
    tile_load_bytes: int = 0  # inside the array: the zeros beyond its edges are not read
    tile_store_sectors: int = 0
    tile_store_bytes: int = 0
    products: int = 0  # started, one for each warpgroup; their arithmetic is part of `mmas`
    product_shared_bytes: int = 0  # that those read; not part of `shared_load_bytes`
    barrier_waits: int = 0  # wait_phase, once for each warp
    group_barriers: int = 0  # sync_group, once for each group that passes it

    @property
    def shared_load_conflicts(self) -> int:
        """Wavefronts that loads lost to bank conflicts."""
        return self.shared_load_wavefronts - self.shared_load_ideal_wavefronts

    @property
    def shared_store_conflicts(self) -> int:
        """Wavefronts that stores lost to bank conflicts."""
        return self.shared_store_wavefronts - self.shared_store_ideal_wavefronts

    @property
    def bank_conflicts(self) -> int:
        """Wavefronts lost to bank conflicts."""
        return self.shared_load_conflicts + self.shared_store_conflicts

    @property
    def load_sectors_per_request(self) -> float:
        """4 when a warp loads 32 neighbouring float32, 32 when they are scattered; 0 with no loads."""
        return (self.global_load_sectors - self.tile_load_sectors) / max(self.global_load_requests, 1)

    @property
    def store_sectors_per_request(self) -> float:
        """Like `load_sectors_per_request`, for stores."""
        return (self.global_store_sectors - self.tile_store_sectors) / max(self.global_store_requests, 1)

    @property
    def global_bytes_moved(self) -> int:
        """Bytes in all the sectors that loads and stores touch, whether or not a cache would have held them."""
        return 32 * (self.global_load_sectors + self.global_store_sectors)

    @property
    def tensor_flops(self) -> int:
        """The arithmetic done by tensor cores."""
        return self.mmas * 2 * 16**3

    @property
    def lanes_per_statement(self) -> float:
        """Active lanes in an average warp: 32 without divergence."""
        return self.active_lanes / max(self.warp_statements, 1)

    def counts(self) -> dict[str, int]:
        """Every counter by name."""
        return {name: getattr(self, name) for name in COUNTER_NAMES}

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(**{name: getattr(self, name) + getattr(other, name) for name in COUNTER_NAMES})

    def __repr__(self) -> str:
        counted = ", ".join(f"{name}={count}" for name, count in self.counts().items() if count)
        return f"{type(self).__name__}({counted})"


COUNTER_NAMES = tuple(counter.name for counter in fields(Counters))


@dataclass(frozen=True)
class FunctionSource:
    """The text of a kernel or device function that ran. `lines[0]` is line `first_line` of `file`."""

    name: str
    file: str
    first_line: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class LaunchInfo:
    """One launch. `shared_bytes` is static plus dynamic shared memory, for each block."""

    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int


@dataclass(repr=False)
class Itemized(Counters):
    """Totals, and where in the source they came from: the part of a `Trace` that its listing shows."""

    launches: list[LaunchInfo] = field(default_factory=list)
    by_line: dict[Location, Counters] = field(default_factory=dict)  # a device function's work is on its own lines
    by_array: dict[str, Counters] = field(default_factory=dict)  # kernel parameters, shared arrays and views of them
    sources: list[FunctionSource] = field(default_factory=list)  # each kernel, then the device functions that it ran
    warnings: list[KernelWarning] = field(default_factory=list)
