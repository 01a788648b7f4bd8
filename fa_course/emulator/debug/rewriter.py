"""Makes every operation of translated code pass through the tracker."""

import ast


class Rewriter(ast.NodeTransformer):
    """`f(a)` becomes `tracker.call(f, a)`, and `a + b` becomes `tracker.compute(lambda a, b: a + b, a, b)`."""

    def visit_If(self, node: ast.If) -> ast.AST:
        return node if getattr(node.test, "id", "") == "__debug__" else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return self._through("call", node, [node.func, *node.args], node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        operands, (node.left, node.right) = [node.left, node.right], self._names(2)
        return self._compute(node, operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        operands, (node.operand,) = [node.operand], self._names(1)
        return self._compute(node, operands)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr not in ("real", "imag"):
            return node
        operands, (node.value,) = [node.value], self._names(1)
        return self._compute(node, operands)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        node.left, *node.comparators = self._names(len(operands))
        return self._compute(node, operands)

    def _names(self, count: int) -> list[ast.expr]:
        return [ast.Name(f"x{i}", ast.Load()) for i in range(count)]

    def _compute(self, node: ast.expr, operands: list[ast.expr]) -> ast.AST:
        parameters = ast.arguments([], [ast.arg(f"x{i}") for i in range(len(operands))], None, [], [], None, [])
        return self._through("compute", node, [ast.Lambda(parameters, node), *operands], [])

    def _through(self, method: str, node: ast.expr, args: list[ast.expr], keywords: list[ast.keyword]) -> ast.AST:
        callee = ast.Attribute(ast.Name("tracker", ast.Load()), method, ast.Load())
        return ast.copy_location(ast.Call(callee, args, keywords), node)
