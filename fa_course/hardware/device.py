"""The limits of a GPU that tile sizes, launch checks and occupancy depend on."""

from dataclasses import dataclass, field

KIB = 1024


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
        return self.compute_capability >= (7, 5)

    @property
    def has_bf16_tensor_cores(self) -> bool:
        """Whether its tensor cores take bfloat16."""
        return self.compute_capability >= (8, 0)

    @property
    def has_async_copy(self) -> bool:
        """Whether `copy_async` is asynchronous on it, and not a plain copy."""
        return self.compute_capability >= (8, 0)


def _profile(name: str, cc: tuple[int, int], sms: int, kib: tuple[int, int], *rest: int) -> Device:
    threads, blocks, l2_mib, memory_gib = rest
    return Device(name, cc, sms, kib[0] * KIB, kib[1] * KIB, threads, blocks, l2_mib * KIB**2, memory_gib * KIB**3)


# One GPU for each architecture that the tests compile for.
PROFILES = {
    "sm_75": _profile("T4", (7, 5), 40, (64, 64), 1024, 16, 4, 16),
    "sm_80": _profile("A100", (8, 0), 108, (163, 164), 2048, 32, 40, 40),
    "sm_89": _profile("L4", (8, 9), 58, (99, 100), 1536, 24, 48, 24),
    "sm_90": _profile("H100", (9, 0), 132, (227, 228), 2048, 32, 50, 80),
    "sm_120": _profile("RTX 5090", (12, 0), 170, (99, 100), 1536, 24, 96, 32),
}

# The emulator's one fixed profile, so that its counters are the same on every machine.
EMULATED = PROFILES["sm_90"]
