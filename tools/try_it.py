"""The "Try it" cells of a lesson: a step's code, made from its source file.

An author writes the cell's last statement, `mine = fa.step(LADDER, NAME).replace(plan=plan)`, and tags the cell. Above
that go the definitions that the plan reaches, and the imports go in a folded cell before it. A function that the
statement names in `swap={"name": name}` is copied in as well, from whichever file has it. A cell that is itself folded,
as those of a lesson's lesser steps are, keeps its imports.
"""

import ast
import inspect
import sys
from collections.abc import Sequence
from types import ModuleType

from cell_names import free_names, names_of, parse
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

import fa_course as fa

TAG, IMPORTS_TAG = "try-it", "try-it-imports"
FORM = 'mine = fa.step("attention", "padded").replace(plan=plan)'


def tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def is_folded(cell: NotebookNode) -> bool:
    return cell.metadata.get("jupyter", {}).get("source_hidden", False)


def declaration(cell: NotebookNode) -> tuple[str, fa.Step, list[str]]:
    """A "Try it" cell's variable, its step, and the functions that it swaps in."""
    match ast.parse(cell.source).body[-1:]:
        case [ast.Assign([ast.Name(variable)], ast.Call(ast.Attribute(ast.Call(_, names), "replace"), _, keywords))]:
            swaps = [one.value for one in keywords if one.arg == "swap"]
            swapped = sorted(set().union(*map(free_names, swaps)))
            return variable, fa.step(*map(ast.literal_eval, names)), swapped
    raise ValueError(f"a cell with the tag {TAG} must end in a statement like {FORM}")


def _pieces(module: ModuleType, roots: set[str]) -> tuple[list[ast.stmt], str]:
    """The imports and the text of the definitions in a file that some names reach."""
    source = inspect.getsource(module)
    statements = [(node, names_of(node)) for node in ast.parse(source).body]
    wanted = set(roots)
    while more := {n for _, names in statements if wanted & names.sets.keys() for n in names.needs} - wanted:
        wanted |= more
    imports, text, end = [], "", 0
    lines = source.splitlines(keepends=True)
    for node, names in statements:
        start, end = end, node.end_lineno  # with the blank lines and comments above it
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [alias for alias in node.names if (alias.asname or alias.name) in wanted]
            imports += [node] if node.names else []
        elif wanted & names.sets.keys():
            text += "".join(lines[start:end])
    return imports, text.strip()


def cells_of(cell: NotebookNode, rivals: Sequence[dict[str, str]] = ()) -> list[NotebookNode]:
    """The folded imports and the editable code. That keeps any import to which a rival cell gives another meaning."""
    _, step, swapped = declaration(cell)
    home = sys.modules[step.planner.__module__]
    roots: dict[ModuleType, set[str]] = {}
    for name in swapped:
        function = getattr(home, name, None) or device_functions(step.planner).get(name)
        if function is None:
            raise ValueError(f"step {step.name} uses no function named {name}")
        roots.setdefault(sys.modules[getattr(function, "py_func", function).__module__], set()).add(name)
    roots[home] = roots.pop(home, set()) | {step.planner.__name__}
    pieces = [_pieces(module, names) for module, names in roots.items()]
    last = ast.get_source_segment(cell.source, ast.parse(cell.source).body[-1])
    code = "\n\n\n".join([*(text for _, text in pieces), last])
    defined, beside, apart = names_of(code).sets, [], []
    for node in (node for nodes, _ in pieces for node in nodes):
        for alias in list(node.names):
            node.names = [alias]
            ((name, origin),) = names_of(node).sets.items()
            if name not in defined:
                stays = is_folded(cell) or any(names.get(name, origin) != origin for names in rivals)
                (beside if stays else apart).append(ast.unparse(node))
    code = "\n".join([*dict.fromkeys(beside), "", code]).lstrip()
    if is_folded(cell):
        title = f"# Your copy of {step.ladder} {step.name}. Click to open it."
        return [new_code_cell(f"{title}\n{code}", metadata=cell.metadata)]
    folded = "\n".join([f"# What {step.name} imports. Run this, then the cell below.", *dict.fromkeys(apart)])
    return [
        new_code_cell(folded, metadata={"tags": [IMPORTS_TAG], "jupyter": {"source_hidden": True}}),
        new_code_cell(code, metadata={"tags": cell.metadata.tags}),
    ]


def device_functions(*roots: object) -> dict[str, object]:
    """The course's device functions and kernels that some functions reach, and the factories that make them."""
    found: dict[str, object] = {}
    seen, waiting = set(), list(roots)
    while waiting:
        thing = waiting.pop()
        function = inspect.unwrap(getattr(thing, "py_func", thing)) if callable(thing) else None
        if (
            inspect.isfunction(function)
            and function.__module__.startswith("fa_course.kernels.")
            and function not in seen
        ):
            seen.add(function)
            if "cuda.jit" in inspect.getsource(function) and function.__module__ != fa.Step.__module__:
                found[function.__name__] = function
            waiting += map(function.__globals__.get, fa.kernels.snapshot.names_in(function.__code__))
    return found


def refreshed(notebook: NotebookNode) -> list[NotebookNode]:
    """A lesson's cells, with those of "Try it" made afresh."""
    kept = [cell for cell in notebook.cells if not tagged(cell, IMPORTS_TAG)]
    rivals = [names_of(cells_of(cell)[0].source).sets for cell in kept if tagged(cell, TAG) and is_folded(cell)]
    return [new for cell in kept for new in (cells_of(cell, rivals) if tagged(cell, TAG) else [cell])]


def faults(notebook: NotebookNode) -> list[str]:
    if list(map(_essence, notebook.cells)) == list(map(_essence, refreshed(notebook))):
        return []
    return ["a Try it cell differs from its step's file: run tools/run_lessons.py on this lesson"]


def _essence(cell: NotebookNode) -> object:
    """What ruff's formatting and sorting of imports leave alone."""
    if tagged(cell, IMPORTS_TAG):
        return names_of(cell.source).sets
    if not tagged(cell, TAG):
        return None
    imports = [node.end_lineno for node in parse(cell.source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    code = "\n".join(cell.source.splitlines()[max(imports, default=0) :])
    return names_of(cell.source).sets, ast.dump(parse(code)), "".join(code.split())
