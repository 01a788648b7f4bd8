"""How many blocks of a kernel fit on one multiprocessor at a time."""

from fa_course.hardware import Device
from fa_course.kernels.step import ceil_div, round_up

WARP = 32
REGISTER_UNIT = 256  # a warp gets its registers in pieces of this many
SCHEDULERS = 4  # each has a quarter of the registers, and a warp lives in one


def reserved_shared_bytes(device: Device) -> int:
    """Shared memory that the driver keeps for itself in each block."""
    return device.reserved_shared_bytes


def blocks_allowed(device: Device, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
    """How many blocks each resource has room for. The least of them is how many run at once."""
    warps = ceil_div(threads, WARP)
    registers_per_warp = round_up(max(registers, 1) * WARP, REGISTER_UNIT)
    allowed = {
        "registers": device.registers_per_multiprocessor // SCHEDULERS // registers_per_warp * SCHEDULERS // warps,
        "threads": device.threads_per_multiprocessor // WARP // warps,
        "block slots": device.blocks_per_multiprocessor,
    }
    if shared_bytes:
        allowed["shared memory"] = device.blocks_that_fit(shared_bytes)
    return allowed
