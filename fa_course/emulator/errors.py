"""What the emulator says when a kernel is wrong, or merely suspicious."""

import linecache
from dataclasses import dataclass
from typing import Any, Literal

ErrorKind = Literal["race", "out_of_bounds", "uninitialized", "barrier", "misaligned", "launch", "limit", "unsupported"]
WarningKind = Literal["float64", "early_return", "inactive_lane", "wont_compile"]


class KernelError(Exception):
    """A bug in a kernel or in its launch.

    Attributes:
        kind: which sort of bug; see `ErrorKind`.
        message: what happened, naming the threads involved.
        fix: a sentence on the usual cure.
        file, line, source: the statement at fault. For a launch error, the kernel's first line.
        threads: the threads involved, each as ((blockIdx.x, y, z), (threadIdx.x, y, z)).
    """

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        fix: str = "",
        file: str = "",
        line: int = 0,
        threads: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = (),
    ) -> None:
        super().__init__(kind, message, fix, file, line, threads)
        self.kind = kind
        self.message = message
        self.fix = fix
        self.file = file
        self.line = line
        self.threads = threads
        self.source = linecache.getline(file, line).strip() if file else ""

    def locate(self, file: str, line: int, source: str = "") -> "KernelError":
        """Say where the error happened, unless that is known already."""
        if not self.line:
            self.file, self.line = file, line
            self.source = (source or linecache.getline(file, line)).strip()
        return self

    def __str__(self) -> str:
        parts = [f"{self.kind}: {self.message}"]
        if self.line:
            parts.append(f'  File "{self.file}", line {self.line}')
        if self.source:
            parts.append(f"    {self.source}")
        if self.fix:
            parts.append(self.fix)
        return "\n".join(parts)

    def _render_traceback_(self) -> list[Any]:
        """IPython shows this in place of a traceback through the emulator, which would tell a learner nothing."""
        return f"KernelError: {self}".splitlines()


@dataclass(frozen=True)
class KernelWarning:
    """Something that is legal on a GPU but seldom meant. A trace holds one for each kind and line."""

    kind: WarningKind
    message: str
    fix: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.kind}, line {self.line}: {self.message} {self.fix}"
