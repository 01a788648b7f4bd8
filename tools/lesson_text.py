"""A lesson as plain text, which is easier to edit than a notebook's JSON.

A line `# %%` starts a code cell and `# %% md` a Markdown cell. Further words are tags; `folded` collapses the code.
"""

import re

import try_it
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from fa_course.exercises.cells import HINTS_TAG, SKELETON_TAG, SOLUTION_TAG

GENERATED = {try_it.IMPORTS_TAG, SKELETON_TAG, HINTS_TAG, SOLUTION_TAG}


def to_text(notebook: NotebookNode) -> str:
    """Without what `run_lessons.py` generates."""
    parts = []
    for cell in notebook.cells:
        tags, source = cell.metadata.get("tags", []), cell.source
        if try_it.TAG in tags:
            source = source[source.rfind(f"\n{try_it.declaration(cell)[0]} = ") + 1 :]
        if not GENERATED & set(tags):
            words = ["# %%", *["md"] * (cell.cell_type == "markdown"), *["folded"] * try_it.is_folded(cell), *tags]
            parts.append(f"{' '.join(words)}\n{source}\n")
    return "\n".join(parts)


def from_text(text: str) -> NotebookNode:
    cells = []
    _, *pieces = re.split(r"^# %%(.*)\n", text, flags=re.MULTILINE)
    for header, source in zip(pieces[::2], pieces[1::2], strict=True):
        words = header.split()
        cell = (new_markdown_cell if "md" in words else new_code_cell)(source.strip("\n"))
        if tags := [word for word in words if word not in ("md", "folded")]:
            cell.metadata.tags = tags
        if "folded" in words:
            cell.metadata.jupyter = {"source_hidden": True}
        cells.append(cell)
    if not cells:
        raise ValueError("the text has no cells: each starts with a line `# %%` or `# %% md`")
    return new_notebook(cells=cells)
