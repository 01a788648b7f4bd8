"""What the emulator says when a kernel is wrong, or merely suspicious."""

import linecache
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from fa_course.emulator.inspectable import Inspectable

ErrorKind = Literal[
    "race",
    "out_of_bounds",
    "uninitialized",
    "barrier",
    "deadlock",
    "misaligned",
    "launch",
    "limit",
    "unsupported",
    "exception",
]
WarningKind = Literal["float64", "early_return", "inactive_lane", "wont_compile", "exception", "not_finite"]


class Call(NamedTuple):
    """A line of a kernel or device function that was running."""

    file: str
    line: int
    source: str

    def __str__(self) -> str:
        return f"""  {cell_name(self.file) or f'File "{self.file}"'}, line {self.line}"""


def cell_name(file: str) -> str | None:
    """What IPython calls the cell behind one of its made-up files, such as "Cell In[3]"."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name = shell and shell.compile.format_code_name(file)
    return " ".join(name) if name else None


def line_name(location: tuple[str, int], seen_from: str) -> str:
    """A line, with its cell or file if that is not the reader's. None of the course's own files is."""
    file, line = location
    is_readers = file == seen_from and PurePath(__file__).parents[1] not in PurePath(file).parents
    return f"line {line}" + ("" if is_readers else f" of {cell_name(file) or PurePath(file).name}")


class KernelError(Inspectable, Exception):
    """A bug in a kernel or in its launch.

    Attributes:
        kind: which sort of bug; see `ErrorKind`.
        message: what happened, naming the threads involved.
        fix: a sentence on the usual cure.
        file, line, source: the statement at fault. For a launch error, the kernel's first line.
        calls: if that is in a device function, the lines that led to it, from the kernel's own on.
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
        self.calls: tuple[Call, ...] = ()
        self._has_chain = False
        self.source = linecache.getline(file, line).strip() if file else ""

    @property
    def chain(self) -> tuple[Call, ...]:
        """`calls`, and then the statement at fault."""
        return (*self.calls, Call(self.file, self.line, self.source))

    def locate(self, file: str, line: int, source: str = "") -> "KernelError":
        """Say where the error happened, unless that is known already."""
        if not self.line:
            self.file, self.line = file, line
            self.source = (source or linecache.getline(file, line)).strip()
        return self

    def locate_call(self, chain: Sequence[Call]) -> "KernelError":
        """`locate` it at the last of a chain of calls, unless it has a chain already."""
        if chain and not self._has_chain:
            self.calls, self._has_chain = tuple(chain[:-1]), True
            self.locate(*chain[-1])
        return self

    def called_from(self, file: str, line: int, source: str) -> "KernelError":
        self.calls = (Call(file, line, source.strip()), *self.calls)
        return self

    def __str__(self) -> str:
        parts = [f"{self.kind}: {self.message}", *(f"{call}\n    {call.source}" for call in self.calls)]
        if self.line:
            parts.append(str(Call(self.file, self.line, self.source)))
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
