"""What the compiler made of a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fa_course.absent import NO_REPORT
from fa_course.hardware import Device
from fa_course.kernels.step import ceil_div

from . import views
from .occupancy import WARP, blocks_allowed
from .sass import Loop, MachineCode, Mix


class _Shown:
    """Displays as a table with a column for each kernel. `a + b` puts two reports side by side."""

    def columns(self) -> list[Any]:
        return [self]

    def __add__(self, other: "_Shown") -> "Comparison":
        if not isinstance(other, _Shown):
            return NotImplemented
        return Comparison(
            tuple(r for side in (self, other) for r in (side if isinstance(side, Comparison) else [side]))
        )

    def __repr__(self) -> str:
        return views.as_text(self.columns())

    def _repr_html_(self) -> str:
        return views.as_html(self.columns())


@dataclass(frozen=True, repr=False)
class CompilerReport(_Shown):
    """One kernel, compiled for one architecture and launched with one block size.

    Of a step that launches several kernels this is the one with the hottest loop; `kernels` lists them all.
    """

    name: str
    device: Device
    code: MachineCode
    threads_per_block: int
    dynamic_shared_bytes: int
    toolkit: str
    recorded: bool = False
    stale: bool = False  # the step has changed since this report was recorded
    others: tuple["CompilerReport", ...] = ()

    @property
    def kernels(self) -> list["CompilerReport"]:
        return [self, *self.others]

    def columns(self) -> list[Any]:
        return self.kernels

    @property
    def architecture(self) -> str:
        return self.device.architecture

    @property
    def registers(self) -> int:
        """32-bit registers for each thread."""
        return self.code.registers

    @property
    def stack_bytes(self) -> int:
        """Local memory for each thread: spilled registers, and local arrays that did not become registers."""
        return self.code.stack_bytes

    @property
    def spills(self) -> int:
        """Instructions that load from or store to that local memory."""
        return self.count("LDL") + self.count("STL")

    @property
    def shared_bytes(self) -> int:
        """Shared memory for each block, static and dynamic."""
        return self.code.static_shared_bytes + self.dynamic_shared_bytes

    @property
    def blocks_allowed(self) -> dict[str, int]:
        """How many blocks each of a multiprocessor's resources has room for."""
        return blocks_allowed(self.device, self.threads_per_block, self.registers, self.shared_bytes)

    @property
    def blocks_per_multiprocessor(self) -> int:
        return min(self.blocks_allowed.values())

    @property
    def warps_per_multiprocessor(self) -> int:
        return self.blocks_per_multiprocessor * ceil_div(self.threads_per_block, WARP)

    @property
    def occupancy(self) -> float:
        """The share, from 0 to 1, of a multiprocessor's places for warps that the kernel can fill."""
        return self.warps_per_multiprocessor * WARP / self.device.threads_per_multiprocessor

    @property
    def limited_by(self) -> str:
        """What has no room for one more block: "registers", "shared memory", "threads", "block slots", or several."""
        return " and ".join(name for name, n in self.blocks_allowed.items() if n == self.blocks_per_multiprocessor)

    @property
    def instructions(self) -> Mix:
        """The whole kernel's instructions, by full opcode."""
        return self.code.mix

    def count(self, opcode: str) -> int:
        """The instructions of that name with at least those suffixes: "LDG" counts every width, "LDG.128" one."""
        return self.instructions.count(opcode)

    @property
    def float64_instructions(self) -> int:
        """Instructions that compute in float64, or convert to or from it."""
        return self.instructions.float64

    @property
    def loops(self) -> list[Loop]:
        """The loops that the compiler did not unroll, the hottest first."""
        return self.code.loops

    @property
    def hot_loop(self) -> Mix:
        """The instructions of the hottest loop; empty if the code has no loop."""
        return self.loops[0].mix if self.loops else Mix()

    @property
    def sass(self) -> str:
        """The machine code, as text."""
        return self.code.sass


@dataclass(frozen=True, repr=False)
class MissingReport(_Shown):
    """Stands where no report can be had. It is false, displays as its `reason`, and its figures are `Absent`."""

    name: str
    reason: str

    registers = stack_bytes = spills = shared_bytes = occupancy = float64_instructions = NO_REPORT
    threads_per_block = blocks_per_multiprocessor = warps_per_multiprocessor = NO_REPORT
    limited_by = architecture = "unknown"
    recorded = stale = False
    sass = ""
    loops = kernels = ()
    instructions = hot_loop = property(lambda self: Mix())
    blocks_allowed = property(lambda self: {})

    def count(self, opcode: str) -> float:
        return NO_REPORT

    def __bool__(self) -> bool:
        return False


@dataclass(frozen=True, repr=False)
class Comparison(_Shown):
    """Several reports side by side. Index it or unpack it to get them."""

    reports: tuple[Any, ...]

    def columns(self) -> list[Any]:
        return [column for report in self.reports for column in report.columns()]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.reports)

    def __getitem__(self, index: int) -> Any:
        return self.reports[index]

    def __len__(self) -> int:
        return len(self.reports)
