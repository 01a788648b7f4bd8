"""Reading SASS, the GPU's machine code: its instructions, and the loops that they form."""

import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

FLOAT64 = frozenset({"DADD", "DMUL", "DFMA", "DSETP", "DMNMX", "DMMA"})
FAMILIES = {
    "tensor cores": "HMMA",
    "float arithmetic": "FFMA FMUL FADD FMNMX FMNMX3 FSETP FSEL FSET FCHK HFMA2 HADD2 HMUL2 HMNMX2 HSETP2 HSET2",
    "float64 arithmetic": " ".join(FLOAT64),
    "special functions": "MUFU",
    "conversions": "F2F F2FP F2I I2F I2FP I2I FRND",
    "global memory": "LDG STG LDGSTS LD ST ATOMG ATOM RED REDG",
    "shared memory": "LDS STS LDSM STSM ATOMS",
    "local memory": "LDL STL",
    "shuffles and votes": "SHFL VOTE VOTEU MATCH REDUX MOVM",
    "barriers": "BAR WARPSYNC DEPBAR LDGDEPBAR MEMBAR",
    "branches": "BRA BRX BSSY BSYNC CALL RET EXIT BREAK YIELD ENDCOLLECTIVE",
}
OTHER = "indices and moves"
_FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names.split()}
_WORK = {"tensor cores": 16, "float arithmetic": 1, "float64 arithmetic": 1, "global memory": 1, "shared memory": 1}
_ASSUMED_TRIPS = 8


class Mix(Counter[str]):
    """How often each full opcode, such as "LDG.E.128", stands in some code. This counts the text, not the runs."""

    def count(self, opcode: str) -> int:
        """The instructions of that name with at least those suffixes: "LDG" counts every width, "LDG.128" one."""
        name, *suffixes = opcode.upper().split(".")
        return sum(n for full, n in self.items() if _name(full) == name and set(suffixes) <= set(full.split(".")))

    @property
    def by_name(self) -> Counter[str]:
        """The counts with suffixes dropped: "LDG" for "LDG.E.128"."""
        return Counter(map(_name, self.elements()))

    @property
    def by_family(self) -> Counter[str]:
        """The counts by what the instructions do, such as "shared memory"."""
        return Counter(map(family, self.elements()))

    @property
    def float64(self) -> int:
        """Instructions that compute in float64, or convert to or from it."""
        return sum(n for full, n in self.items() if _name(full) in FLOAT64 or re.search(r"\.F64|64H\b", full))


def _name(opcode: str) -> str:
    return opcode.partition(".")[0]


def family(opcode: str) -> str:
    """What an instruction does, in a few words."""
    if opcode == "HFMA2.MMA":  # the compiler's trick for putting a constant in a register
        return OTHER
    return _FAMILY_OF.get(_name(opcode), OTHER)


class Instruction(NamedTuple):
    opcode: str
    conditional: bool
    target: str | None  # the label that it may jump to
    text: str


@dataclass(frozen=True)
class Loop:
    """A loop of the machine code. `mix` and `sass` include the loops inside it; an outermost one has `depth` 1."""

    depth: int
    mix: Mix
    sass: str
    weight: int


@dataclass(frozen=True)
class MachineCode:
    """A compiled kernel."""

    sass: str
    registers: int
    stack_bytes: int
    static_shared_bytes: int

    @cached_property
    def mix(self) -> Mix:
        return _mix(_parse(self.sass)[0])

    @cached_property
    def loops(self) -> list[Loop]:
        """Every loop, the hottest first.

        Machine code does not say how often a loop runs. The hottest is taken to be the one with the most arithmetic
        and memory instructions of its own, counted 8 times over for each level of nesting.
        """
        instructions, labels = _parse(self.sass)
        bodies = _loop_bodies(_successors(instructions, labels))
        loops = []
        for body in bodies:
            depth = sum(body <= other for other in bodies)
            own = body.difference(*(other for other in bodies if other < body))
            work = sum(_WORK.get(family(instructions[i].opcode), 0) for i in own)
            inside = [instructions[i] for i in sorted(body)]
            loops.append(Loop(depth, _mix(inside), "\n".join(i.text for i in inside), work * _ASSUMED_TRIPS**depth))
        return sorted(loops, key=lambda loop: (-loop.weight, -loop.mix.total()))


def _mix(instructions: Iterable[Instruction]) -> Mix:
    """Padding does not count: NOP, and whatever is guarded by @!PT, "not true"."""
    return Mix(i.opcode for i in instructions if i.opcode != "NOP" and "@!PT " not in i.text)


def _parse(sass: str) -> tuple[list[Instruction], dict[str, int]]:
    """The instructions, and the position of each label among them."""
    instructions: list[Instruction] = []
    labels = {}
    for line in sass.splitlines():
        if line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif found := re.match(r"\s+(@\S+ )?([A-Z][\w.]*)(.*)", line):
            guard, opcode, operands = found.groups()
            jump = re.search(r"`\((\S+)\)", operands) if _name(opcode) == "BRA" else None
            conditional = bool(guard) or (jump is not None and "," in operands)
            instructions.append(Instruction(opcode, conditional, jump[1] if jump else None, line))
    return instructions, labels


def _successors(instructions: list[Instruction], labels: dict[str, int]) -> list[list[int]]:
    """Where control can go from each instruction. BRA.DIV leads to a slow copy for diverged warps, and is ignored."""
    successors = []
    for position, (opcode, conditional, target, _) in enumerate(instructions):
        falls_through = conditional or _name(opcode) not in ("BRA", "EXIT", "RET")
        following = [position + 1] if falls_through else []
        if target in labels and ".DIV" not in opcode:
            following.append(labels[target])
        successors.append([position for position in following if position < len(instructions)])
    return successors


def _loop_bodies(successors: list[list[int]]) -> list[frozenset[int]]:
    """The instructions of each loop: those that lead to a backward jump without passing the jump's target."""
    predecessors: dict[int, list[int]] = {0: []}
    waiting = [0] if successors else []
    while waiting:
        position = waiting.pop()
        for following in successors[position]:
            if following not in predecessors:
                waiting.append(following)
            predecessors.setdefault(following, []).append(position)
    bodies = []
    for head, sources in predecessors.items():
        whole: set[int] = set()
        for tail in (source for source in sources if source >= head):
            body, waiting = {head}, [tail]
            while waiting:
                if (position := waiting.pop()) not in body:
                    body.add(position)
                    waiting += predecessors[position]
            if 0 not in body:  # else the jump can be reached without its target, and closes no loop
                whole |= body
        if len(whole) > 1:
            bodies.append(frozenset(whole))
    return bodies


class Unreadable(RuntimeError):
    """A disassembler refused some machine code, as recent ones do that of a P100 or a V100."""


def find_tool(name: str) -> str | None:
    """The path of one of NVIDIA's programs, from its wheel or from a toolkit on the machine."""
    try:
        from cuda.pathfinder import find_nvidia_binary_utility

        return find_nvidia_binary_utility(name) or shutil.which(name)
    except (ImportError, RuntimeError, ValueError):
        return shutil.which(name)


def disassemble(cubin: bytes, reserved_shared_bytes: int = 0) -> MachineCode:
    """Read a compiled kernel. From sm_90 on, its shared memory includes bytes that the driver keeps for itself."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.cubin"
        path.write_bytes(cubin)
        listing, usage = _run("nvdisasm", "-c", path), _run("cuobjdump", "-res-usage", path)
    rows = [tuple(map(int, row)) for row in re.findall(r"REG:(\d+) STACK:(\d+) SHARED:(\d+)", usage)]
    registers, stack, shared = map(max, zip(*rows, strict=True))
    return MachineCode(_tidy(listing), registers, stack, max(shared - reserved_shared_bytes, 0))


def _run(tool: str, option: str, path: Path) -> str:
    done = subprocess.run([find_tool(tool) or tool, option, path], capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        version = "==13.0.*" if re.search(r"(?i)\bsm_?[567]\d\b", done.stderr) else ""  # later ones dropped these
        advice = f'run `pip install -U "nvidia-cuda-{tool}{version}"`'
        raise Unreadable(f"{tool} could not read the kernel ({done.stderr.strip()}): {advice}")
    return done.stdout


def _tidy(listing: str) -> str:
    """Keep the instructions and the labels that they name; drop addresses, directives and mangled names."""
    listing = re.sub(r"\$?_Z\w+", "kernel", listing)
    used = set(re.findall(r"`\((\S+)\)", listing))
    lines = []
    for line in listing.splitlines():
        if found := re.match(r"\s*/\*[0-9a-f]+\*/\s+(.*?)\s*;", line):
            lines.append("    " + " ".join(found[1].split()))
        elif line.endswith(":") and line[:-1] in used:
            lines.append(line)
    while lines and lines[-1] == "    NOP":
        lines.pop()
    return "\n".join(lines)
