"""Rewrites `else` after a loop as a flag and an `if`, so that the translator meets only plain loops."""

import ast
import copy


def without_loop_else(definition: ast.FunctionDef) -> ast.FunctionDef:
    """The same function, in which no loop has an `else`."""
    if not any(isinstance(node, ast.For | ast.While) and node.orelse for node in ast.walk(definition)):
        return definition
    return ast.fix_missing_locations(_Loops().visit(copy.deepcopy(definition)))


def _set(flag: str, value: bool, where: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(flag, ast.Store())], ast.Constant(value)), where)


def _clear_before_breaks(body: list[ast.stmt], flag: str) -> None:
    for node in list(body):
        if isinstance(node, ast.Break):
            body.insert(body.index(node), _set(flag, False, node))
        elif isinstance(node, ast.If):
            _clear_before_breaks(node.body, flag)
            _clear_before_breaks(node.orelse, flag)


class _Loops(ast.NodeTransformer):
    def visit_For(self, node: ast.For | ast.While) -> list[ast.stmt]:
        self.generic_visit(node)  # inner loops first: a `break` in their `else` leaves this loop
        if not node.orelse:
            return [node]
        flag = f"{node.lineno}finished"  # no kernel can spell it
        _clear_before_breaks(node.body, flag)
        otherwise = ast.copy_location(ast.If(ast.Name(flag, ast.Load()), node.orelse, []), node)
        node.orelse = []
        return [_set(flag, True, node), node, otherwise]

    visit_While = visit_For
