"""Which names a notebook's cell sets, and which it takes from other cells."""

import ast
from dataclasses import dataclass, field

from IPython.core.inputtransformer2 import TransformerManager

SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass
class Names:
    sets: dict[str, str] = field(default_factory=dict)  # with the origin of each import, and "" for the others
    needs: set[str] = field(default_factory=set)
    called_with: dict[str, set[str]] = field(default_factory=dict)  # the globals that each function reads


def parse(source: str) -> ast.Module:
    return ast.parse(TransformerManager().transform_cell(source))


def free_names(node: ast.AST) -> set[str]:
    """The names that some code reads, less those that are local to its functions and comprehensions."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    read = set().union(*map(free_names, ast.iter_child_nodes(node)))
    return read - _locals(node) if isinstance(node, SCOPES + COMPREHENSIONS) else read


def _locals(scope: ast.AST) -> set[str]:
    found, waiting = set(), list(ast.iter_child_nodes(scope))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.add(node.name)
        if not isinstance(node, SCOPES + COMPREHENSIONS):
            waiting += ast.iter_child_nodes(node)
    return found


def names_of(code: str | ast.AST) -> Names:
    names = Names()
    _visit(parse(code) if isinstance(code, str) else code, names)
    names.needs |= set().union(*names.called_with.values()) - names.sets.keys()
    return names


def users_of(cells: dict[int, Names], first: int) -> list[int]:
    """The later cells that use what one cell makes, directly or through other cells."""
    made: set[str] = set()
    users = []
    for number, cell in cells.items():
        if number == first or cell.needs & made:
            users.append(number)
            made |= {name for name, origin in cell.sets.items() if not origin}
    return users[1:]


def _visit(node: ast.AST, names: Names) -> None:
    """In the order in which Python runs it."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        names.sets[node.name], names.called_with[node.name] = "", free_names(node)
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            names.sets[alias.asname or top] = f"{getattr(node, 'module', '')}:{alias.name if alias.asname else top}"
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        names.sets[node.id] = ""
    elif isinstance(node, (ast.Name, ast.Lambda, *COMPREHENSIONS)):
        names.needs |= free_names(node) - names.sets.keys()
        return
    elif isinstance(node, ast.ExceptHandler) and node.name:
        names.sets[node.name] = ""
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        names.needs |= {node.target.id} - names.sets.keys()
    elif isinstance(node, ast.Assign | ast.NamedExpr):
        children.sort(key=lambda child: child is not node.value)
    elif isinstance(node, ast.For):
        children.sort(key=lambda child: child is not node.iter)
    for child in children:
        _visit(child, names)
