"""`complex` and `cmath`."""

from functools import partial

from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import Value, promote
from fa_course.emulator.translate.registry import RULES, rule

FUNCTIONS = "acos acosh asin asinh atan atanh cos cosh exp log log10 sin sinh sqrt tan tanh".split()
ALWAYS_WIDE = ("acosh", "log10", "tanh")  # Numba works these out in complex128
NEED_COMPLEX = ("acosh", "cosh", "log10", "sinh", "tanh", "phase", "polar")  # and has these for no real number


def _complex_type(t: Expressions, *args: Value) -> str:
    kinds = [t.any_scalar(arg) for arg in args]
    return promote("complex64", *(kind.dtype if kind.is_float or kind.is_complex else "float64" for kind in kinds))


def _argument(t: Expressions, name: str, z: Value) -> Value:
    if name in NEED_COMPLEX and not t.any_scalar(z).is_complex:
        t.wont_compile(f"`cmath.{name}` of a real number", "Convert it with `complex(...)`.")
    return t.cast(z, "complex128" if name in ALWAYS_WIDE else _complex_type(t, z))


@rule("complex")
def _complex(t: Expressions, real: Value, imag: Value | None = None) -> Value:
    if imag is None and t.any_scalar(real).is_complex:
        return t.cast(real, "complex128")
    parts = [real] if imag is None else [real, imag]
    if any(t.scalar(part).dtype in ("bool", "float16") for part in parts):
        t.wont_compile("`complex` of a bool or a float16", "Cast it to float32 first.")
    narrow = all(part.kind.dtype == "float32" for part in parts)
    x, y = (t.cast(part, "float32" if narrow else "float64") for part in (real, imag or t.lift(0, "")))
    return t.result(f"make_complex({x.code}, {y.code})", "complex64" if narrow else "complex128", x, y)


def _function(name: str, t: Expressions, z: Value) -> Value:
    z = _argument(t, name, z)
    function = f"arc{name[1:]}" if name[0] == "a" else name
    function = "complex_exp" if name == "exp" else f"np.{function}"
    return t.result(f"{function}({z.code})", "bool" if name.startswith("is") else z.kind.dtype, z)


RULES.update({f"cmath.{name}": partial(_function, name) for name in (*FUNCTIONS, "isnan", "isinf", "isfinite")})


@rule("cmath.log")
def _log(t: Expressions, z: Value, base: Value | None = None) -> Value:
    value = _function("log", t, z)
    return value if base is None else t.binary("/", value, _function("log", t, base))


@rule("cmath.phase")
def _phase(t: Expressions, z: Value) -> Value:
    z = _argument(t, "phase", z)
    return t.result(f"np.angle({z.code})", f"float{z.kind.bits // 2}", z)


@rule("cmath.polar")
def _polar(t: Expressions, z: Value) -> Value:
    z = _argument(t, "polar", z)
    held = t.read("z", z.kind)
    both = t.pack([RULES["abs"](t, held), _phase(t, held)])
    return Value(f"(lambda z: {both.code})({z.code})", both.kind)


@rule("cmath.rect")
def _rect(t: Expressions, r: Value, phi: Value) -> Value:
    dtype = _complex_type(t, r, phi)
    r, phi = (t.cast(part, "float32" if dtype == "complex64" else "float64") for part in (r, phi))
    return t.result(f"from_polar({r.code}, {phi.code})", dtype, r, phi)
