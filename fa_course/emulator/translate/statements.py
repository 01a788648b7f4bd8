"""Translates control flow. Both sides of a branch run, one after the other, each for the threads that take it."""

import ast
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from types import FunctionType

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.exceptions import Thrown
from fa_course.emulator.result import Location
from fa_course.emulator.translate import flow, iterables
from fa_course.emulator.translate.advice import SEE_THE_MANUAL
from fa_course.emulator.translate.assignments import Assignments
from fa_course.emulator.translate.junctions import RESULT, Junction, converted, describe
from fa_course.emulator.translate.kinds import (
    INT64,
    NONE,
    NOTHING,
    Kind,
    Nested,
    Value,
    forget_value,
    unify,
    unsupported,
)
from fa_course.emulator.translate.program import FILENAME, Function, Program
from fa_course.emulator.translate.source import find_source

SMALL_LOOP = 20_000  # operations in a loop that is not worth watching
Loop = ast.For | ast.While


@lru_cache(maxsize=256)
def translate_kernel(
    function: FunctionType, kinds: tuple[Kind, ...], debug: bool = False, fast: bool = False
) -> tuple[Program, Function]:
    """Like Numba, this reads the kernel's global variables only the first time."""
    program = Program(kernel=function, debug=debug, fast=fast, checks_division={function} if debug else set())
    translator = Statements(program, function, is_kernel=True)
    kernel = translator.define("kernel", dict(zip(flow.parameters(translator.definition), kinds, strict=False)))
    try:
        program.code = compile("\n".join(line for line, _ in program.lines), FILENAME, "exec", optimize=1)
    except SyntaxError as error:
        if not error.msg.startswith("too many"):
            raise
        message = "this is nested too deeply for the emulator."
        raise unsupported(message, "Move a part into a device function.").locate(
            *program.lines[(error.lineno or 1) - 1][1]
        ) from None
    return program, kernel


@lru_cache(maxsize=1024)
def _liveness(definition: ast.FunctionDef) -> flow.Liveness:
    return flow.Liveness(definition.body)


class Statements(Assignments):
    """Translates one function. Methods that return a bool say whether any thread can get past their statement."""

    def __init__(self, program: Program, function: FunctionType | Nested, is_kernel: bool = False) -> None:
        super().__init__(program, function.function if isinstance(function, Nested) else function)
        self.is_kernel = is_kernel
        self.in_kernel = self.function is program.kernel
        if isinstance(function, Nested):
            self.definition, self.nesting = function.definition, function.depth
            self.location = Location(function.file, self.definition.lineno)
            self.own_names = flow.assigned(*self.definition.body) | set(flow.parameters(self.definition))
        else:
            self.definition, source = find_source(function)
            if source not in program.sources:
                program.sources.append(source)
        self.live = _liveness(self.definition)
        self.captured = self.live.captured
        self.targets: dict[type, Junction] = {}  # where break, continue and return lead

    def translate(self, function: FunctionType | Nested, kinds: dict[str, Kind]) -> Function:
        functions, key = self.program.functions, (function, tuple(kinds.items()))
        if any(other[0] == function and result is None for other, result in functions.items()):
            name = function.definition.name if isinstance(function, Nested) else function.__name__
            raise unsupported(f"`{name}` calls itself.", "Write it as a loop.")
        if key not in functions:
            functions[key] = None
            try:
                functions[key] = Statements(self.program, function).define(f"f{len(functions)}", kinds)
            except KernelError as error:
                if isinstance(function, Nested) and not function.depth:
                    raise
                raise error.called_from(*self.location, self.program.source_line(*self.location)) from None
        translated = functions[key]
        assert translated is not None
        return translated

    def define(self, name: str, kinds: dict[str, Kind]) -> Function:
        self.variables = dict(kinds)
        with self.suite(f"def {name}(m, {', '.join(f'v_{parameter}' for parameter in kinds)}):"):
            self.probe("enter", (None, None))
            for parameter, kind in self.variables.items():
                self.probe("assign", (parameter, kind), f"v_{parameter}")
            end = self.targets[ast.Return] = Junction(self, [RESULT])
            self.emit(f"{self.new_tally()} += m.weight")
            if self.block(self.definition.body) and not self.is_kernel:
                with self.suite("if m is not None:"):
                    self._return(NOTHING)
            try:
                end.close()
            except KernelError as error:
                raise error.locate(*self.location, self.program.source_line(*self.location)) from None
            self.probe("leave", (None, None))
            self.emit(f"return v_{RESULT}" if RESULT in self.variables else "return None")
        self.program.lines += self.lines
        self.program.work += self.work
        return Function(name, forget_value(self.variables.get(RESULT, NONE)), self.cost)

    def block(self, body: Sequence[ast.stmt]) -> bool:
        """After a statement that threads can jump out of, the rest runs only if some are left."""
        with ExitStack() as guard:
            for node in body:
                if not self.statement(node):
                    return False
                if node is not body[-1] and flow.jumps([node]):
                    guard.close()
                    guard.enter_context(self.suite("if m is not None:"))
                    self.emit(f"{self.new_tally()} += m.weight")
        return True

    def statement(self, node: ast.stmt) -> bool:
        if isinstance(node, ast.Pass | ast.Global) or (
            isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        ):
            return True
        outer, self.location = self.location, Location(self.location.file, node.lineno)
        try:
            self.count(statements=1)
            self.probe("before", (node, outer.file))
            passable = self._statement(node)
            self.probe("after", (node, outer.file))
            return passable
        except KernelError as error:
            raise error.locate(outer.file, node.lineno, self.program.source_line(outer.file, node.lineno)) from None
        finally:
            self.location = outer

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Expr():
                self.emit(self.as_it_is(node.value).code)
            case ast.Assign(targets=targets):
                value = self.as_it_is(node.value)
                value = self.hold(value) if len(targets) > 1 else value
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign():
                if node.value is not None:
                    self.assign(node.target, self.as_it_is(node.value))
            case ast.AugAssign():
                self.update(node)
            case ast.If():
                return self._if(node)
            case ast.For():
                return self._for(node)
            case ast.While():
                return self._loop(node, partial(self._while_turns, node))
            case ast.Return():
                self._return(NOTHING if node.value is None else self.as_it_is(node.value))
                return False
            case ast.FunctionDef():
                self.assign(ast.Name(node.name), self.nested(node))
            case ast.Raise():
                self._raise(self._thrown(node))
                return False
            case ast.Assert():
                return self._assert(node)
            case ast.Break() | ast.Continue():
                self.targets[type(node)].arrive()
                self.emit("m = None")
                return False
            case _:
                what = f"`{ast.unparse(node).split()[0].rstrip(':')}`"
                raise unsupported(f"the emulator does not run {what} in a kernel.", SEE_THE_MANUAL)
        return True

    def _return(self, value: Value) -> None:
        if not self.is_kernel:
            self.emit(f"v_{RESULT} = {value.code}")
            self.variables[RESULT] = value.kind
            self.targets[ast.Return].arrive()
        elif value.kind == NONE:
            self.emit(f"{value.code}; threads.exit({self.program.constant(self.location)}, m)")
        else:
            raise unsupported("a kernel cannot return a value.", "Write the result to an array.")
        self.emit("m = None")

    def _constants(self, nodes: Sequence[ast.expr]) -> tuple[object, ...]:
        """The arguments of an exception."""
        values = tuple(getattr(self.expression(node).kind, "value", None) for node in nodes)
        if None in values:
            raise unsupported("Numba takes only constants in an exception.", "Give a fixed text, and `print` the rest.")
        return values

    def _thrown(self, node: ast.Raise) -> Thrown:
        named, args = (node.exc.func, node.exc.args) if isinstance(node.exc, ast.Call) else (node.exc, [])
        category = getattr(self.expression(named).kind, "value", None) if named and not node.cause else None
        if not (isinstance(category, type) and issubclass(category, BaseException)):
            raise unsupported("`raise` takes a class of exceptions in a kernel.", 'Write `raise ValueError("why")`.')
        return Thrown(category, self._constants(args))

    def _raise(self, thrown: Thrown) -> None:
        exception = self.program.constant(thrown)
        if self.program.debug:
            self.emit(f"exceptions.throw(batch, m.first(), {exception}, {self.in_kernel})")
        elif self.is_kernel:
            self.emit(f"exceptions.stop(batch, m, {exception}, {self.program.constant(self.location)})")
        else:
            self.emit(f"exceptions.refuse(batch, m, {exception})")
        self.emit("m = None")

    def _assert(self, node: ast.Assert) -> bool:
        thrown = Thrown(AssertionError, self._constants([node.msg] if node.msg else []))
        passed = self.temporary("m")
        self.emit(f"{passed}, m = m.split({self.truth(self.expression(node.test)).code})")
        with self.suite("if m is not None:"):
            self._raise(thrown)
        self.emit(f"m = {passed}")
        self.cost += 3
        return True

    def _if(self, node: ast.If) -> bool:
        condition = self.truth(self.expression(node.test))
        if condition.kind.value is not None:
            return self.block(node.body if condition.kind.value else node.orelse)
        sides = [(self.temporary("m"), node.body), (self.temporary("m"), node.orelse)]
        self.emit(f"{sides[0][0]}, {sides[1][0]} = m.split({condition.code})")
        self.cost += 6
        if node.orelse and isinstance(node.orelse[-1], ast.Return):  # threads that exit must not hold up a barrier
            sides.reverse()
        first, second = sides[0][1], sides[1][1]
        needed = self.live.before[second[0]] if second else self.live.after[node]
        saved = {name: self.temporary() for name in sorted(flow.assigned(*first) & needed) if name in self.variables}
        for name, holder in saved.items():
            self.emit(f"{holder} = v_{name}")
        end = Junction(self, flow.assigned(*first, *second) & self.live.after[node])
        counting = self.tally, self.repeats
        for mask, body in sides:
            self.variables = dict(end.outside)
            with self.suite(f"if {mask} is not None:"):
                self.emit(f"m = {mask}" + (f"; {self.new_tally()} += m.weight" if body else ""))
                for name, holder in saved.items() if body is second else ():
                    self.emit(f"v_{name} = {holder}")
                if self.block(body):
                    with self.suite("if m is not None:"):
                        end.arrive()
        self.tally, self.repeats = counting
        return end.close()

    def _for(self, node: ast.For) -> bool:
        items = iterables.sequence(self, node.iter)
        simple = items.length.kind.value is not None and not flow.jumps(node.body)
        return self._loop(node, partial(self._counted_turns if simple else self._for_turns, node, items))

    def _loop(self, node: Loop, turns: Callable[[dict[str, Kind]], tuple[dict[str, Kind], bool]]) -> bool:
        """Translate a loop again and again, until the types at its top also hold what comes round from its bottom."""
        entry, outer = dict(self.variables), dict(self.targets)
        carried = sorted(flow.assigned(node) & self.live.at_top[node])
        top = {name: forget_value(entry[name]) for name in carried if name in entry}
        lines, work, counting = len(self.lines), len(self.work), (self.tally, self.repeats, self.cost)
        while True:
            self.variables = dict(entry)
            self._become(top)
            bottom, reachable = turns(top)
            wider = {
                name: forget_value(unify(top.get(name, kind), kind, describe(name)))
                for name, kind in bottom.items()
                if name in carried
            }
            self.targets = dict(outer)
            if top | wider == top:
                self.tally, self.repeats = counting[:2]
                return reachable
            top |= wider
            del self.lines[lines:], self.work[work:]
            self.tally, self.repeats, self.cost = counting
            for junction in outer.values():
                junction.arrivals = [arrival for arrival in junction.arrivals if arrival[0] < lines]

    def _become(self, kinds: dict[str, Kind]) -> dict[str, Kind]:
        """Cast variables to their types at the top of a loop. Returns the types that they had."""
        before = dict(self.variables)
        for name, kind in kinds.items():
            fits = name not in before or forget_value(unify(kind, before[name], describe(name))) == kind
            if fits and (code := converted(self, name, before.get(name), kind)) != f"v_{name}":
                self.emit(f"v_{name} = {code}")
        self.variables |= kinds
        return before

    def _counted_turns(
        self, node: ast.For, items: iterables.Sequence, top: dict[str, Kind]
    ) -> tuple[dict[str, Kind], bool]:
        """A loop that every thread runs a known number of times: it needs no masks, and no tally of its own."""
        turn, count, outside, cost = self.temporary(), items.length.kind.value, dict(self.variables), self.cost
        self.repeats *= count
        with self.suite(f"for {turn} in ") as header:
            self.assign(node.target, items.item(Value(turn, INT64)))
            self.block(node.body)
            bottom = self._become(top)
            each = self.cost - cost + 1
            small = each * count <= SMALL_LOOP
            if not small:
                self.emit(f"budget.operations += {each}")
        self.complete(header, f"range({count}):" if small else f"budget.pace({count}, True):")
        self.variables, self.cost = outside, cost + each * count * small
        return bottom, True

    def _for_turns(
        self, node: ast.For, items: iterables.Sequence, top: dict[str, Kind]
    ) -> tuple[dict[str, Kind], bool]:
        turn, inside = self.temporary(), self.temporary()
        end = Junction(self, flow.assigned(node) & self.live.after[node])
        exact = not flow.jumps(node.body) - {ast.Continue}
        with self.suite(f"for {turn}, {inside} in batch.turns(m, {items.length.code}, {exact}):"):
            cost = self.cost
            with self.suite(f"if {inside} is not None:"):
                self._leave_unless(inside, end)
            self.emit(f"{self.new_tally()} += m.weight")
            self.assign(node.target, items.item(Value(turn, INT64)))
            bottom = self._turn(node, top, end, cost)
        self.variables = dict(end.outside)
        with self.suite("if m is not None:"):
            end.arrive()
        return bottom, end.close()

    def _while_turns(self, node: ast.While, top: dict[str, Kind]) -> tuple[dict[str, Kind], bool]:
        end = Junction(self, flow.assigned(node) & self.live.after[node])
        with self.suite("for _ in budget.pace():"):
            cost = self.cost
            self.emit(f"{self.new_tally()} += m.weight")
            condition = self.truth(self.expression(node.test))
            if not condition.kind.value:
                self._leave_unless(condition.code, end)
                self.emit(f"{self.new_tally()} += m.weight")
            bottom = self._turn(node, top, end, cost)
        return bottom, end.close()

    def _leave_unless(self, condition: str, end: Junction) -> None:
        self.cost += 3
        self.emit(f"m, leaving = m.split({condition})")
        with self.suite("if leaving is not None:"):
            end.arrive("leaving")
        self.emit("if m is None: break")

    def _turn(self, node: Loop, top: dict[str, Kind], end: Junction, cost: int) -> dict[str, Kind]:
        """The body of a loop that threads leave at different times."""
        self.targets[ast.Break] = end
        charge = self.emit("budget.operations += ")
        if ast.Continue in flow.jumps(node.body):
            again = self.targets[ast.Continue] = Junction(self, flow.assigned(node) & self.live.at_top[node])
            if self.block(node.body):
                with self.suite("if m is not None:"):
                    again.arrive()
            comes_round = again.close()
        else:
            comes_round = self.block(node.body)
        self.emit("if m is None: break")
        bottom = self._become(top) if comes_round else {}
        self.complete(charge, str(self.cost - cost + 1))
        self.cost = cost + 5
        return bottom
