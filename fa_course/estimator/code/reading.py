"""Runs a translated kernel on symbols, and gives its instructions."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from fa_course.emulator.translate.program import Program
from fa_course.runtime.layout import View

from .. import translated
from ..translated import expression, statement
from .arrays import Facts, Memories, Ref
from .control import Control, Mask
from .graph import Graph, Loop, Scope, arrays_behind
from .library import Library
from .values import kind_of, symbol


@dataclass(frozen=True)
class Code:
    body: Loop
    scopes: list[Scope]
    widths: dict[tuple[int, str, str], int]  # of the sites whose neighbouring accesses are merged
    in_memory: bool  # whether a local array is in memory, and not in registers
    addressing: set[str]  # the arrays whose values decide an address
    branching: set[str]  # and those whose values decide a branch


class _Rewriter(ast.NodeTransformer):
    """Hands loops, tallies and changes of mask to a `Control`."""

    def __init__(self, hinted: frozenset[int]) -> None:
        self.hinted = hinted  # the lines that come from one with `unroll`

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        unset = set(translated.variables(node)) - {arg.arg for arg in node.args.args}
        self.generic_visit(node)
        node.body.insert(0, statement(" = ".join([*sorted(unset), "None"]), node))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        tally = translated.tally_of(node)
        return node if tally is None else statement(f"m = control.count({tally}, m)", node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        names = [part.id for part in ast.walk(node.targets[0]) if isinstance(part, ast.Name)]
        return [node, statement("control.enter(m)", node)] if "m" in names else node

    def visit_For(self, node: ast.For) -> Any:
        name, length, test = f"loop{node.lineno}", translated.length_of(node), translated.comparison_of(node)
        changed = "".join(f"{variable}, " for variable in translated.variables(*node.body))
        self.generic_visit(node)
        if length is None:
            node.iter = expression(f"{name}.until(lambda: {ast.unparse(test) if test else None})", node)
        elif isinstance(node.target, ast.Tuple):  # the turn, and the threads that are still inside
            node.iter = expression(f"((turn, None) for turn in {name}.counted({length}))", node)
        else:
            node.iter = expression(f"{name}.counted({length})", node)
        top, bottom = f"m, {changed} = {name}.top(m, {changed})", f"{name}.bottom({changed})"
        node.body = [statement(top, node), *node.body, statement(bottom, node)]
        opening = statement(f"{name} = control.loop({node.lineno}, m, {node.lineno in self.hinted})", node)
        return [opening, node, statement(f"m = {name}.leave(m)", node)]


def read(program: Program, name: str, arguments: Mapping[str, Any]) -> Code:
    """`arguments` matter only for their types. An array is a `View`."""
    key = _layouts(tuple(arguments.values()))
    known = vars(program).setdefault("instructions", {})  # kept for as long as the translation is
    if key not in known:
        known[key] = _read(program, name, arguments)
    return known[key]


def _read(program: Program, name: str, arguments: Mapping[str, Any]) -> Code:
    hinted = (n for n, (_, where) in enumerate(program.lines, 1) if "unroll(" in program.source_line(*where))
    code, facts = translated.rewritten(translated.text_of(program), _Rewriter, frozenset(hinted)), Facts()
    for final in (False, True):
        graph = Graph()
        memories = Memories(graph, facts)
        control = Control(memories)
        namespace: dict[str, Any] = Library(program, control).namespace() | {"threads": _threads(graph)}
        exec(code, namespace)
        values = [_parameter(memories, *argument) for argument in arguments.items()]
        with np.errstate(all="ignore"):
            namespace[name](Mask(control, graph.scope), *values)
        if final:
            break
        facts.read_only = {(key, space) for key in control.keys for space in ("global", "shared")} - memories.written
        if not (facts.read_only or facts.in_memory or facts.long_loops):
            break
    graph.drop_unused()
    steering = map(arrays_behind, (memories.pointers, (node for node in graph.effects if node.op == "branch")))
    return Code(graph.body, graph.scopes, memories.merge_neighbours(), bool(facts.in_memory), *steering)


def _layouts(value: Any) -> Any:
    return tuple(map(_layouts, value)) if isinstance(value, tuple) else getattr(value, "contiguous", None)


def _threads(graph: Graph) -> SimpleNamespace:
    """Numba's positions are signed, and the compiler is not told that they are never negative."""
    names = "thread_index", "block_index", "block", "grid"
    positions = {name: tuple(symbol(graph, graph.given(*kind_of(np.int32))) for _ in "xyz") for name in names}
    lane = symbol(graph, graph.given(*kind_of(np.int32)))
    return SimpleNamespace(**positions, lane=lane, size=1, exit=lambda *_: None)


def _parameter(memories: Memories, name: str, value: Any) -> Any:
    graph = memories.graph

    def unknown() -> Any:
        return symbol(graph, graph.given("int", (-math.inf, math.inf)))

    if isinstance(value, tuple):
        return tuple(_parameter(memories, f"{name}[{i}]", item) for i, item in enumerate(value))
    if isinstance(value, View):
        array = Ref(memories, "global", name, value.dtype, tuple(unknown() for _ in value.shape), unknown())
        return array if value.contiguous else array.but(strides=tuple(unknown() for _ in value.shape))
    return None if value is None else symbol(graph, graph.given(*kind_of(np.asarray(value).dtype)))
