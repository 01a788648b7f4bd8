"""A figure that could not be had."""

from typing import Any, Self


class Absent(float):
    """NaN that prints as a few words, under any format, and still does after arithmetic."""

    words: str

    def __new__(cls, words: str) -> Self:
        absent = super().__new__(cls, "nan")
        absent.words = words
        return absent

    def __getnewargs__(self) -> tuple[Any]:
        return (self.words,)

    def __repr__(self) -> str:
        return f"({self.words})"

    def __format__(self, _: str) -> str:
        return repr(self)

    def _same(self, other: Any = 0) -> Any:
        return self if isinstance(other, int | float) else NotImplemented

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _same
    __floordiv__ = __rfloordiv__ = __round__ = _same


NO_REPORT, NO_TIME = Absent("needs NVIDIA's compiler"), Absent("no time recorded")
