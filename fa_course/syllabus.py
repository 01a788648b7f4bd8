"""The parts of the course, and the lessons and exercises in each."""

import json
import re
from functools import cache
from typing import NamedTuple

from .paths import notebooks_dir


class Part(NamedTuple):
    title: str
    first: str  # its first lesson's number. It runs up to the next part's
    needs: str


class Lesson(NamedTuple):
    file: str
    title: str
    part: Part
    exercises: tuple[str, ...]


PARTS = (
    Part("Foundations", "00", "Python and NumPy"),
    Part("Global memory", "03", "Foundations"),
    Part("Shared memory", "07", "Global memory"),
    Part("Registers", "11", "Shared memory"),
    Part("Tensor cores", "17", "Registers"),
    Part("Beyond", "24", "lessons 00 to 23; PyTorch for the real GPT-2"),
    Part("Hopper", "30", "lessons 00 to 23; a Hopper GPU to measure your own times"),
    Part("Real models", "36", "lessons 00 to 23"),
    Part("Training", "39", "lessons 00 to 23; PyTorch; the Hopper part for lesson 41"),
)
OVERVIEW = "Lessons 00 to 23 are the course, in order. Take the later parts in any order. No lesson needs a GPU."


@cache
def lessons() -> tuple[Lesson, ...]:
    """In order: "22_masked" comes before "22a_resident_queries"."""
    found = []
    for path in sorted(notebooks_dir().glob("*.ipynb"), key=lambda path: path.name):
        cells = json.loads(path.read_bytes())["cells"]
        code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        title = "".join(cells[0]["source"]).partition("\n")[0].lstrip("# ")
        part = [part for part in PARTS if part.first <= path.name][-1]
        found.append(Lesson(path.name, title, part, tuple(re.findall(r'fa\.exercise\("(\w+)"\)', code))))
    return tuple(found)
