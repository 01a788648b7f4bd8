"""The limits of a GPU that tile sizes, launch checks and occupancy depend on."""

import re
from dataclasses import dataclass, field

KIB = 1024
# The cards built on Turing's TU116 and TU117 chips: sm_75, with no tensor cores. The driver tells them only by name.
WITHOUT_TENSOR_CORES = re.compile(r"\b(GTX 16\d\d|MX[45]50|T(400|500|550|600|1000|1200|2000)|CMP 30HX)")


@dataclass(frozen=True)
class Device:
    """A GPU as a launch plan sees it. Sizes are in bytes."""

    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    shared_bytes_per_block: int
    shared_bytes_per_multiprocessor: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    l2_bytes: int
    memory_bytes: int
    registers_per_multiprocessor: int = 65536
    ordinal: int | None = field(default=None, repr=False)  # its number in this machine; None for a profile

    def __hash__(self) -> int:
        return hash(self.name)  # every call looks its plan up by the device

    @property
    def architecture(self) -> str:
        """The compiler's name for this GPU's instruction set, such as "sm_90"."""
        return "sm_{}{}".format(*self.compute_capability)

    @property
    def has_tensor_cores(self) -> bool:
        """Whether it has tensor cores that the course's kernels can be compiled for."""
        if self.compute_capability == (7, 5):
            return not WITHOUT_TENSOR_CORES.search(self.name)
        return self.compute_capability > (7, 5)

    @property
    def has_bf16_tensor_cores(self) -> bool:
        """Whether its tensor cores take bfloat16."""
        return self.compute_capability >= (8, 0)

    @property
    def has_async_copy(self) -> bool:
        """Whether `copy_async` is asynchronous on it, and not a plain copy."""
        return self.compute_capability >= (8, 0)

    @property
    def reserved_shared_bytes(self) -> int:
        """Shared memory that the driver keeps for itself in each block."""
        return KIB if self.compute_capability >= (8, 0) else 0

    def blocks_that_fit(self, shared_bytes: int) -> int:
        """How many blocks with so much shared memory a multiprocessor has room for."""
        unit = 128 if self.compute_capability >= (8, 0) else 256
        units = -(-(shared_bytes + self.reserved_shared_bytes) // unit)
        return self.shared_bytes_per_multiprocessor // (max(units, 1) * unit)


def _profile(name: str, cc: tuple[int, int], sms: int, kib: tuple[int, int], *rest: int) -> Device:
    threads, blocks, l2_mib, memory_gib = rest
    return Device(name, cc, sms, kib[0] * KIB, kib[1] * KIB, threads, blocks, l2_mib * KIB**2, memory_gib * KIB**3)


# One GPU for each architecture that the tests compile for.
PROFILES = {
    "sm_75": _profile("T4", (7, 5), 40, (64, 64), 1024, 16, 4, 16),
    "sm_80": _profile("A100", (8, 0), 108, (163, 164), 2048, 32, 40, 40),
    "sm_86": _profile("RTX 3060", (8, 6), 28, (99, 100), 1536, 16, 3, 12),
    "sm_89": _profile("L4", (8, 9), 58, (99, 100), 1536, 24, 48, 24),
    "sm_90": _profile("H100", (9, 0), 132, (227, 228), 2048, 32, 50, 80),
    "sm_100": _profile("B200", (10, 0), 148, (227, 228), 2048, 32, 126, 180),
    "sm_120": _profile("RTX 5090", (12, 0), 170, (99, 100), 1536, 24, 96, 32),
}

# The emulator's one fixed profile, so that its counters are the same on every machine.
EMULATED = PROFILES["sm_90"]
