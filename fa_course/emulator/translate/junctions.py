"""The places where paths meet: the end of an `if`, the top and the end of a loop, the end of a function."""

from collections.abc import Iterable
from functools import partial, reduce

from fa_course.emulator.translate.assignments import Assignments
from fa_course.emulator.translate.kinds import Kind, Scalar, TupleKind, Value, forget_value, unify

RESULT = "0result"  # the variable that `return` assigns; no kernel can spell it


def describe(name: str) -> str:
    return "The returned value" if name == RESULT else f"`{name}`"


def converted(t: Assignments, name: str, old: Kind | None, new: Kind) -> str:
    """Code for a variable in its unified type. One that was never assigned is zero, as in Numba."""
    if old is not None:
        return t.convert(Value(f"v_{name}", old), new, describe(name))
    if isinstance(new, TupleKind):
        return f"({''.join(converted(t, name, None, item) + ', ' for item in new.items)})"
    return f"batch.unset({t.number(0, new).code}, {name!r})" if isinstance(new, Scalar) else t.zero(new)


class Junction:
    """Collects threads, with the variables that may differ between their paths, until all have arrived.

    Each variable gets one type for all the paths, so the code of an arrival is completed only by `close`.
    """

    def __init__(self, t: Assignments, names: Iterable[str]) -> None:
        self.t, self.names = t, sorted(names)
        self.waiting, self.whole = t.temporary("j"), t.temporary("w")
        self.outside = dict(t.variables)
        self.arrivals: list[tuple[int, dict[str, Kind]]] = []
        t.emit(f"{self.waiting} = None; {self.whole} = m")

    def arrive(self, mask: str = "m") -> None:
        line = self.t.emit(f"{self.waiting} = join({self.waiting}, {mask}, ")
        self.arrivals.append((line, dict(self.t.variables)))

    def close(self) -> bool:
        """Carry on with all the threads that arrived. Returns whether any can."""
        t, unified = self.t, {}
        for name in self.names:
            kinds = [variables[name] for _, variables in self.arrivals if name in variables]
            if kinds:
                kind = reduce(partial(unify, what=describe(name)), kinds)
                unified[name] = kind if len(kinds) == len(self.arrivals) else forget_value(kind)
        for line, variables in self.arrivals:
            values = "".join(converted(t, name, variables.get(name), kind) + ", " for name, kind in unified.items())
            t.complete(line, f"({values}), {self.whole})")
        t.emit(
            f"m, ({''.join(f'v_{name}, ' for name in unified)}) = {self.waiting} or (None, {(None,) * len(unified)})"
        )
        t.variables = self.outside | unified
        t.cost += 1 + len(unified)
        return bool(self.arrivals)
