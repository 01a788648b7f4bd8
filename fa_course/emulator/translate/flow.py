"""Facts about control flow: which variables are assigned, which are still needed, and where threads can jump."""

import ast
from collections.abc import Iterable, Iterator, Sequence

Names = frozenset[str]
NOTHING: Names = frozenset()


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all below them, without the insides of nested functions."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        is_function = isinstance(node, ast.FunctionDef | ast.Lambda)
        pending += node.args.defaults if is_function else ast.iter_child_nodes(node)  # type: ignore[attr-defined]


def _names(nodes: Iterable[ast.AST], context: type) -> Names:
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context))


def assigned(*nodes: ast.AST) -> Names:
    found = list(_in_scope(nodes))
    return _names(found, ast.Store) | {node.name for node in found if isinstance(node, ast.FunctionDef)}


def used(*nodes: ast.AST) -> Names:
    return _names(_in_scope(nodes), ast.Load)


def parameters(definition: ast.FunctionDef | ast.Lambda) -> list[str]:
    args = definition.args
    return [arg.arg for arg in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs) if arg]


def captured(*nodes: ast.AST) -> Names:
    """The names that nested functions take from outside themselves."""
    names = NOTHING
    for node in _in_scope(nodes):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            body = node.body if isinstance(node.body, list) else [node.body]
            names |= (used(*body) | captured(*body)) - assigned(*body) - set(parameters(node))
    return names


def jumps(body: Sequence[ast.stmt]) -> set[type]:
    """The kinds of statement by which a thread can leave these statements before their end."""
    found: set[type] = set()
    for node in body:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
        elif isinstance(node, ast.Raise | ast.Assert):
            found.add(ast.Return)
        elif isinstance(node, ast.If):
            found |= jumps(node.body) | jumps(node.orelse)
        elif isinstance(node, ast.For | ast.While):
            found |= jumps(node.body) & {ast.Return}
    return found


class Liveness:
    """The variables whose values may still be read after each statement, and at the top of each loop."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_top: dict[ast.stmt, Names] = {}
        self.before: dict[ast.stmt, Names] = {}
        self.captured = captured(*body)  # any call may read these
        self._block(body, NOTHING, NOTHING, NOTHING)

    def _block(self, body: Sequence[ast.stmt], live: Names, on_break: Names, on_continue: Names) -> Names:
        for node in reversed(body):
            self.after[node] = live
            self.before[node] = live = self._statement(node, live, on_break, on_continue) | self.captured
        return live

    def _statement(self, node: ast.stmt, live: Names, on_break: Names, on_continue: Names) -> Names:
        match node:
            case ast.Break():
                return on_break
            case ast.Continue():
                return on_continue
            case ast.Return() | ast.Raise():
                return used(node)
            case ast.If():
                sides = (self._block(side, live, on_break, on_continue) for side in (node.body, node.orelse))
                return used(node.test).union(*sides)
            case ast.While():
                endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
                return self._loop(node, used(node.test) | (NOTHING if endless else live), NOTHING, live)
            case ast.For():
                return used(node.iter) | self._loop(node, live, assigned(node.target), live)
            case ast.AugAssign():
                return live | used(node) | assigned(node)
            case ast.AnnAssign(value=None):
                return live
        return live - assigned(node) | used(node)

    def _loop(self, node: ast.For | ast.While, top: Names, targets: Names, after: Names) -> Names:
        top |= self.at_top.get(node, self.captured)
        while not (needed := self._block(node.body, top, after, top) - targets) <= top:
            top |= needed
        self.at_top[node] = top
        return top
