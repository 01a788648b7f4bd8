"""Every built-in, function, method, constant and statement that a learner might write, as snippets of a kernel.

A snippet is an expression, or statements that end with a `return`. It can use the thread's number `t`, the scalar
arguments `p` and `k`, and the arrays of `ARGUMENTS`. Plain Python gives its right value: that of the snippet
itself, or of what follows ` => `. A ` => ?` marks a snippet with no defined value.
"""

import itertools
import linecache
import math
import textwrap

import numpy as np

THREADS = 4
HEADER = """
import cmath, enum, math, operator, random
from collections import namedtuple
import numba
import numpy as np
from numba import cuda, boolean, complex64, complex128, float32, float64, int8, int32, int64, uint8, uint32, uint64
from numba.types import float16

Point = namedtuple("Point", "x y")
ORIGIN = Point(1, 2.5)
Colour = enum.Enum("Colour", "RED GREEN")
Level = enum.IntEnum("Level", "LOW HIGH")
TABLE = np.array([3, 1, 4, 1, 5])
NUMBERS, NAMES, MODE = [1, 2, 3], {"one": 1}, "fast"


@device
def positive(value):
    if value > 1:
        return value
    return None


@device
def scaled(value, by=2):
    return value * by


@device
def applied(function, value):
    return function(value)


@device
def factorial(n):
    if n < 2:
        return 1
    return n * factorial(n - 1)


@numba.njit
def on_either(value):
    return value + 1


def plain(value):
    return value + 1
"""


def arguments():
    f = np.array([0.25, 0.75, 0.5, 0.625, 1.5, -2.5, 3, 4], np.float32)
    n = np.array([3, 7, 2, 12, -5, 0, 1, 9], np.int32)
    a = np.arange(24, dtype=np.float32).reshape(4, 6) / 4
    z = f + 1j * f[::-1].astype(np.float64)
    return dict(
        f=f, d=f.astype(np.float64), h=f.astype(np.float16), n=n, u=abs(n).astype(np.uint32), q=n.astype(np.int64),
        b=n % 2 == 0, c=z.astype(np.complex64), z=z, a=a, s=a.copy()[:, ::2], w=np.zeros((THREADS, 4), np.float32),
        p=0.5, k=3,
    )  # fmt: skip


PARAMETERS = ", ".join(arguments())


def define(snippets, device):
    """The namespace of a module in which `snippet0`, `snippet1`... are functions of `t` and the arguments."""
    text = HEADER
    for number, snippet in enumerate(snippets):
        body = snippet if "return" in snippet else f"return {snippet}"
        text += f"\n\ndef snippet{number}(t, {PARAMETERS}):\n{textwrap.indent(body, '    ')}\n"
    file = f"<snippets {hash(text)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"__name__": __name__, "device": device}
    exec(compile(text, file, "exec"), scope)
    return scope


def _calls(names, *argument_lists, prefix=""):
    return [f"{prefix}{name}({args})" for name, args in itertools.product(names.split(), argument_lists)]


def _lines(text):
    """A snippet a line, in which ` ~ ` starts a new line of code."""
    return [line.replace(" ~ ", "\n") for line in text.strip().splitlines()]


BUILT_INS = [
    *_calls("abs bool int float round complex", "f[t]", "n[t]", "b[t]", "h[t]", "c[t]"),
    *_calls("min max pow", "f[t], d[t]", "n[t], k", "b[t], b[0]", "h[t], h[0]", "c[t], c[0]"),
    *(f"divmod({pair})[1]" for pair in ("f[t], d[0]", "n[t], k", "h[t], h[0]", "c[t], c[0]")),
    *(f"{name}({items})[1]" for name in ("sorted", "list", "tuple") for items in ("f[:3]", "(n[t], n[0])")),
    *_calls("min max sum len any all", "f[:3]", "(n[t], n[0])", "(f[t], k)", "range(k)", "a"),
    *_lines("""
round(d[t], 1)
round(f[t], 1)
round(n[t], 1)
round(d[t] * 1e300, 12) => d[t] * 1e300
round(d[t] * 1e3, -1)
round(d[t] * 1.1e-30, 31) => round(float(d[t]) * 1.1e-30, 31)
round(d[t], ndigits=1)
pow(n[t], 2, 5)
sum(n[:t])
sum(n[:3], 10)
sum((1, 2), 0.5)
sum(x for x in n)
sum([x * x for x in (1, 2)])
max(f[t], 0, k)
max(1, 2, key=abs)
max(f[t], default=0)
complex(f[t], f[0])
complex(n[t], d[0])
float("inf")
float("-inf")
float("nan")
float("1.5")
int("3")
float()
int()
bool()
bool(None)
bool((1, 2))
isinstance(f[t], float)
isinstance(n[t], int)
type(f[t])(k)
hash(n[t])
ord("a")
len(chr(65 + t))
len(str(t))
len("abc")
len(hex(t))
len(bin(t))
callable(abs)
getattr(f, "size")
hasattr(f, "size")
next(iter((1, 2)))
f[slice(1, 3)][0]
range(k)[1]
range(1, k).start
range(1, k).stop
range(1, k, 2).step
t in range(1, k)
len(range(math.ceil(k / 2)))
len(range(math.floor(f[t] * 4)))
len(range(d[6])) => 3
len(range(b[t])) => int(b[t])
n[math.floor(f[t] * 4)]
n[d[6]]
n[b[t]] => n[int(b[t])]
print(f.shape) ~ return 0
print(a.shape, (f[t], (k,))) ~ return 0
print(f) ~ return 0
print(h[t]) ~ return 0
print(c[t]) ~ return 0
print(None) ~ return 0
print(b[t], MODE) ~ return 0
print() ~ return 0
print(t, end="") ~ return 0
print(f"{t}") ~ return 0
print("%d" % t) ~ return 0
print(*a.shape) ~ return 0
"""),
]

_MATH = [name for name in dir(math) if callable(getattr(math, name)) and name[0] != "_"]
_TWO = "atan2 comb copysign fmod gcd hypot isclose lcm nextafter perm pow remainder"
_OTHER = "dist fma frexp fsum ldexp modf prod sumprod"
MATH = [
    *_calls(" ".join(sorted({*_MATH} - {*_TWO.split(), *_OTHER.split()})), "f[t]", "n[t]", "h[t]", prefix="math."),
    *_calls(_TWO, "f[t], f[0]", "f[t], d[0]", "n[t], k", "f[t], k", "h[t], h[0]", prefix="math."),
    *_calls("sqrt floor isnan", "d[t]", "u[t]", "b[t]", "c[t]", prefix="math."),
    *(f"math.{name}" for name in ("pi", "e", "tau", "inf", "nan")),
    *_calls(
        "acos acosh asin asinh atan atanh cos cosh exp isfinite isinf isnan log log10 phase sin sinh sqrt tan tanh",
        "c[t]", "z[t]", "f[t]", prefix="cmath.",
    ),
    *_lines("""
math.log(f[t], 2)
math.hypot(f[t], f[0], f[1])
math.ldexp(f[t], n[t]) => f[t] * 2 ** n[t]
math.ldexp(d[t], k)
math.frexp(f[t])[1]
math.modf(d[t])[0]
math.prod((1, k))
math.fsum((p, p))
math.dist((p, p), (1.0, 1.0))
math.pow(f[t], n[t])
cmath.polar(z[t])[1]
cmath.polar(c[t])[0]
cmath.rect(d[t], p)
cmath.rect(f[t], f[0])
cmath.log(z[t], z[0])
cmath.pi
random.random() * 0
"""),
]  # fmt: skip

_UFUNCS = sorted({f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}.items())
NUMPY = [
    *_calls(" ".join(name for name, f in _UFUNCS if (f.nin, f.nout) == (1, 1)), "f[t]", "n[t]", prefix="np."),
    *_calls(" ".join(name for name, f in _UFUNCS if (f.nin, f.nout) == (2, 1)), "f[t], f[0]", "n[t], k", prefix="np."),
    *_calls("sin log isnan conjugate", "d[t]", "h[t]", "c[t]", "b[t]", prefix="np."),
    *_calls("maximum hypot less divide", "f[t], k", "f[t], p", "n[t], n[0]", "u[t], n[0]", "h[t], h[0]", prefix="np."),
    *_calls("sum prod mean min max argmax argmin any all std var size ndim count_nonzero", "f", prefix="np."),
    *_calls("round real imag angle sinc isreal isscalar nan_to_num", "f[t]", prefix="np."),
    *(f"np.{name}(3)[0]" for name in ("zeros", "ones", "arange")),
    *(f"np.{name}(f)[0]" for name in ("zeros_like", "copy", "asarray", "ravel", "cumsum", "sort", "shape", "sin")),
    *_calls("float16 float32 float64 int8 int32 int64 uint8 uint32 intp bool_ complex64", "f[t]", "k", prefix="np."),
    *(f"np.{name}" for name in ("pi", "e", "inf", "nan", "euler_gamma")),
    *(f"np.finfo(np.float32).{name}" for name in ("max", "min", "eps", "tiny", "bits")),
    *_lines("""
np.iinfo(np.int32).max
np.iinfo(n.dtype).min
np.finfo(f.dtype).max
np.finfo(float32).max => np.finfo("f4").max
np.clip(f[t], 0.3, 0.6)
np.where(b[t], 1, 2) + 0
np.dot(f, f)
np.isclose(f[t], 0.5)
np.array((1, 2))[0]
np.transpose(a)[1, 2]
np.random.rand() * 0
np.dtype("float32").type(k)
np.sin(f[:4], w[t]) ~ return w[t, 1]
np.maximum(f[:4], p, w[t]) ~ return w[t, 0]
np.sqrt(f[:4], w[t]) ~ return w[t, 1]
np.hypot(f[:4], d[:1], w[t : t + 1]) ~ return w[t, 3]
np.less(p, f[t], w[t]) ~ return w[t, 3]
"""),
]

ARRAYS = [
    *(f"f.{name}()" for name in "sum prod mean min max argmax argmin any all std var".split()),
    *(f"a.{name}" for name in "size ndim itemsize nbytes shape[1] strides[0] T[1,2] real[1,2] imag[1,2]".split()),
    *(f"f.{name}()[1]" for name in "copy flatten ravel cumsum transpose argsort conj squeeze".split()),
    *_lines("""
a.ravel()[1]
a.flat[7]
a.flags.c_contiguous
a.reshape(6, 4)[t, 1]
a.reshape((2, -1))[1, t]
a.reshape(24)[t]
f.reshape(2, 4)[1, t]
a.transpose(1, 0)[t, 1]
a.transpose((1, 0))[t, 1]
f.astype(np.int32)[t]
f.view(np.int32)[t]
f.view(int32)[t] => f.view(np.int32)[t]
a.view(np.uint8)[t, 3]
f[t].view(np.int32)
np.float32(f[t]).view(np.int32)
f[:1].item()
f[t].item()
f.take(t)
f.dot(f)
f.dtype.type(k)
f.dtype == np.float32
f.dtype == d.dtype
f.dtype == float32 => True
c.real[t]
z.imag[t]
a[t, -1]
a[-1][t]
a[-2, -3]
a[t, :][-1]
f[-1]
f[-3:][t % 3]
f[::-1][t]
f[:: t + 1][1]
s[t, -1]
a[..., 1][t]
a[t, ...][1]
f[None, :][0, t]
f[:, np.newaxis][t, 0]
a[(t, 1)]
i = (t, -1) ~ return a[i]
f[n[:1]][0]
f[b][0]
(f + 1)[t]
(f * f)[t]
(-f)[t]
(f > 0)[t]
f @ f
0.5 in f
TABLE[t]
TABLE[-1]
len(TABLE)
w[t, -1] = 2 ~ return w[t, 3]
w[t, -1] += 2 ~ return w[t, 3]
w[t, :] = 2 ~ return w[t, 1]
w[t] = p ~ return w[t, 1]
w[t, :] = a[0, :4] ~ return w[t, 1]
w[t] = f[:4] ~ return w[t, 1]
w[t, :2] = (1, 2) ~ return w[t, 1]
w[t, :] += 1 ~ return w[t, 1]
w[t].fill(3) ~ return w[t, 1]
w[t, 0] = c[t] ~ return w[t, 0]
a.sum()
n.sum()
u.sum()
b.sum()
n.mean()
c.sum()
sum(c)
a.argmax()
s.T.flat[t + 2]
f[b[t] :][0] => f[int(b[t])]
f[: d[6]][-1] => f[2]
x, y, v, i, j = TABLE ~ return v
x, y = f[:2] ~ return x + y
"""),
]

_OPERATORS = "+ - * / // % ** & | ^ << >> < == !=".split()
_PAIRS = [("c[t]", "c[0]"), ("c[t]", "f[0]"), ("k", "c[t]"), ("h[t]", "h[0]"), ("h[t]", "k"), ("b[t]", "b[2]")]
OPERATORS = [
    *(f"{a} {symbol} {b}" for symbol in _OPERATORS for a, b in _PAIRS),
    *(f"{symbol}{a}" for symbol in ("-", "+", "~", "not ") for a in ("c[t]", "h[t]", "f[t]")),
    *(f"{a}.{name}" for name in ("real", "imag", "conjugate()") for a in ("c[t]", "f[t]", "n[t]")),
    *_calls("add sub mul truediv floordiv mod pow lt le gt ge eq ne iadd imul", "f[t], k", prefix="operator."),
    *_calls("and_ or_ xor lshift rshift ixor", "n[t], k", prefix="operator."),
    *_calls("neg pos invert not_ truth abs index", "n[t]", prefix="operator."),
    *_calls("float16 float32 int32 uint8 boolean complex64 complex128", "d[t]", "h[t]", "c[t]"),
    *_lines("""
operator.getitem(f, t)
operator.setitem(w, (t, 0), 2) ~ return w[t, 0]
operator.contains((1, 2), t)
operator.is_(None, None)
z[t] ** 2
c[t] * 2j
c[t] if t % 2 else f[t]
n[t].bit_length()
n[t].bit_count()
d[t].is_integer()
0.0 < p < 1.0
0.0 < f[t] < p < 1.0
p < 1.0 and k < 100
p > 1.0 or t < 2
t < 2 and p < 1.0 or k > 5
not p < 1.0 or not k
(p < 1.0) & (k < 100)
(p < 1.0) ^ (t < 2)
(p < 1.0) == (p < 2.0)
(p < 1.0) + (p < 2.0)
(p < 1.0) < (t < 2)
max(p < 1.0, p > 2.0)
math.isnan(p) or math.isinf(p)
p and k
p or f[t]
h[t] and k
1 if h[t] else 2
p in (0.5, 1.5)
k not in (1, 2)
t in (1, 2.5)
t in [1, 2]
t in {1, 2}
b[t] is True => b[t]
t is None
f is f
f is d
(t, 1) == (2, 1)
(t, 1) != (2, 1)
(t, 1) < (2, 1)
a.shape == s.shape
((t,) + (1, 2))[0]
((t, 1) * 2)[2]
(1, 2.5)[t % 2]
(1, 2, 3)[-1]
(1, 2, 3)[1:][t % 2]
(1, 2, 3).index(2)
(1, 2, 3).count(2)
(f, d)[t % 2][0]
(f, f)[t % 2][0]
MODE == "fast"
MODE != "fast"
MODE in ("fast", "slow")
ORIGIN.y
Point(t, p).x
Point(y=t, x=p).y
Colour.RED == Colour.GREEN
Colour.GREEN.value
Colour["RED"] != Colour.GREEN
np.float32 == np.float32
float32 is float32
t == None
Level.HIGH + t
x = Level.LOW ~ x += 1 ~ return x
x = Colour.RED ~ return x == Colour.RED
((1, 2) or (t, t))[0]
None != t < 2
t == Level.LOW
(Colour.RED if t else Colour.GREEN) is Colour.RED
NUMBERS[0]
NAMES["one"]
[1, 2, 3][t % 3]
{"a": 1}["a"]
"""),
]

STATEMENTS = _lines("""
x = 0.0 ~ turns = 0 ~ while x < 1.0 and turns < 100: ~     x += p / 4 ~     turns += 1 ~ return turns
assert t < 9 ~ return t
assert t < 9, "too big" ~ return t
assert t < 9, t ~ return t
if t > 9: ~     raise ValueError("too big") ~ return t
if t > 9: ~     raise ValueError ~ return t
if t > 9: ~     raise ValueError(t) ~ return t
try: ~     x = t ~ except Exception: ~     x = 0 ~ return x
try: ~     x = t ~ finally: ~     x = 0 ~ return x
with open("x"): ~     return 0
import math ~ return math.pi
global MODE ~ return len(MODE)
x = t ~ del x ~ return t
x: int = t ~ return x
x = y = t ~ return x + y
x, (y, v) = t, (1, p) ~ return x + y + v
[x, y] = t, 1 ~ return x + y
x, *y = t, 1, 2 ~ return x + y[1]
x = (*a.shape, t) ~ return x[2]
if (x := t + 1) > 2: ~     return x ~ return 0
match t: ~     case 1: ~         return 5 ~     case 2 | 3: ~         return 6 ~     case _: ~         return 7
class Thing: ~     pass ~ return 0
for i in range(t): ~     if i == 2: ~         break ~ else: ~     return -1 ~ return i
x = 0 ~ for i in reversed(range(k)): ~     x = 2 * x + i ~ return x
x = 0 ~ for i in (1, 2.5): ~     x += i ~ return x
x = 0 ~ for i in numba.literal_unroll((1, 2)): ~     x += i ~ return x
x = 0 ~ for i in [1, 2]: ~     x += i ~ return x
x = 0 ~ for row in a: ~     x += row[t] ~ return x
x = 0 ~ for i in a.flat: ~     x += i ~ return x
x = 0 ~ for i, j in np.ndindex(2, k): ~     x += i * j ~ return x
x = 0 ~ for i in np.ndindex(-k): ~     x += 1 ~ return x => 0
x = 0 ~ for i, v in np.ndenumerate(f): ~     x += v ~ return x
x = 0 ~ for i, v in enumerate(f, 1): ~     x += i * v ~ return x
x = 0 ~ for i, v in enumerate(f, start=1): ~     x += i * v ~ return x
x = 0 ~ for i, v in zip(n, f): ~     x += i * v ~ return x
x = 0 ~ for i, v in zip(n, f, strict=True): ~     x += i * v ~ return x
x = 0 ~ for v in map(abs, f): ~     x += v ~ return x
x = 0 ~ for i in numba.prange(k): ~     x += i ~ return x
x = 0 ~ for i in range(math.ceil(k / 2)): ~     x += 1 ~ return x
x = f if t else d ~ return x[0]
x = a if t else s ~ return x[0, 1]
x = None ~ if t > 1: ~     x = f[t] ~ if x is None: ~     return 0 ~ return x + 0
x = None ~ for i in range(t): ~     if x is None: ~         x = f[i] ~ return x is None
x = positive(n[t] - 2) ~ if x is not None: ~     return x + 1 ~ return -1
x = positive(f[t] + 2) ~ return x * 2
positive(t) is None
x = positive(t + 2) ~ w[t, 0] = x ~ return w[t, 0]
x = f if t else None ~ return 0 if x is None else x[0]
positive(t + 2) > f[t]
math.sqrt(positive(t + 2))
float32(positive(t + 2))
f[positive(t + 2)]
a[1, positive(t + 2)]
1 if positive(t) else 0
print(positive(t + 2)) ~ return 0
scaled(t)
scaled(t, 3)
scaled(t, by=3)
scaled(*(t, 3))
scaled(t, **{"by": 3})
applied(scaled, t)
applied(math.sqrt, f[t])
factorial(t)
on_either(t)
plain(t)
def twice(x): ~     return 2 * x ~ return twice(t)
def shifted(x, by=1): ~     return x + by + k ~ return shifted(t) + shifted(p, 2)
x = 1 ~ def get(): ~     return x ~ x = t ~ return get()
def put(v): ~     w[t, 0] = v ~ put(p) ~ return w[t, 0]
x = 0 ~ def bump(): ~     nonlocal x ~     x += 1 ~ bump() ~ return x
def outer(x): ~     def inner(y): ~         return x + y + t ~     return inner(1) ~ return outer(2)
def twice(x): ~     return 2 * x ~ return applied(twice, t)
def get(): ~     return t ~ def other(t): ~     return get() + t ~ return other(10)
x = 0 ~ def get(): ~     return x ~ for i in range(t): ~     x += get() + i ~ return get()
def pairs(): ~     yield 1 ~ return 0
square = lambda x: x * x + k ~ return square(f[t])
(lambda x: x + 1)(t)
function = math.sqrt ~ return function(f[t])
""")

_LOCAL = "x = cuda.local.array({}) ~ x[0] = 1 ~ return x[0] => 1"
_SHAPES = ["shape=4, dtype='float32'", "4, f.dtype", "4, complex64", "4, float", "(1, 2)[1], float32", "k, float32"]
_SIZES = ["len(a.shape)", "int32(4)", "ORIGIN.x", "ORIGIN.x + 1", "a.ndim", "a.itemsize"]
CUDA = [
    *_lines("\n".join(map(_LOCAL.format, [*_SHAPES, *(f"{shape}, float32" for shape in _SIZES)]))),
    *_lines("""
cuda.grid(ndim=1) => t
cuda.atomic.add(w, (t, -1), 2) ~ return w[t, 3] => 2
cuda.atomic.add(ary=w, idx=(t, 0), val=2) => 0
cuda.atomic.sub(u, t, 1) => u[t]
cuda.atomic.nanmax(q, t, 1) => q[t]
cuda.atomic.exch(f, t, 1)
cuda.atomic.cas(f, t, 1, 2)
cuda.atomic.add(h, t, 1)
cuda.atomic.add(c, t, 1)
cuda.selp(b[t], k, 2) => k if b[t] else 2
cuda.selp(b[t], b[0], b[2]) => not b[t]
cuda.selp(b[t], h[0], h[1]) => h[1 - b[t]]
cuda.selp(b[t], f[0], d[0])
cuda.shfl_sync(15, n[t], 1) => n[1]
cuda.shfl_sync(15, u[t], 1)
cuda.all_sync(15, n[t]) => True
cuda.all_sync(15, f[t]) => True
cuda.any_sync(t < 9, b[t]) => ?
cuda.ballot_sync(15, b[t]) => 12
cuda.syncthreads_count(n[t] % 2) => 2
cuda.syncthreads_count(b[t]) => 2
cuda.syncwarp(mask=15) ~ return 0 => 0
cuda.popc(b[t]) => b[t]
cuda.fma(n[t], k, k) => n[t] * k + k
cuda.fma(h[t], h[t], h[t]) => h[t] * h[t] + h[t]
cuda.cbrt(n[t]) => np.cbrt(n[t])
cuda.fp16.hadd(h[t], 1) => h[t] + 1
cuda.libdevice.sinf(d[t]) => math.sin(d[t])
cuda.libdevice.sinf(x=d[t])
cuda.libdevice.sincosf(f[t])[1] => math.cos(f[t])
cuda.libdevice.frexp(d[t])[1] => math.frexp(d[t])[1]
print(cuda.threadIdx) ~ return 0
"""),
]

# Where plain Python gives no value, or another one than a GPU does.
INSTEAD = {
    **{f"{cast}(h[t])": "round(h[t])" for cast in ("int", "int32", "uint8")},
    **{f"b[t] {symbol} b[2]": f"int(b[t]) {symbol} 1" for symbol in "+-"},
    **{f"math.trunc({array}[t])": f"int({array}[t])" for array in "fnh"},
    "round(b[t])": "b[t]",
}

# What Numba may compile, and the emulator refuses by name: a part of the snippet, and a part of the message.
GAPS = {
    "match t": "`match`", "factorial(t)": "calls itself", "nonlocal": "`nonlocal`", ":=": ":=", "c.real[": "`.real`",
    "z.imag[": "`.imag`", ":: t + 1": "step", "None, :": "add an axis", "newaxis": "add an axis", "f is ": "`is`",
    ").index(": "`.index`", "next(iter": "`iter`", "f[slice(": "`slice`",
    **{f"{name}(": f"`{name}`" for name in "isinstance ord hasattr".split()},
    **{f"np.{name}(": f"`np.{name}`" for name in "round angle sinc isscalar asarray".split()},
}  # fmt: skip

TABLE = {
    "built-ins": BUILT_INS,
    "math": MATH,
    "NumPy": NUMPY,
    "arrays": ARRAYS,
    "operators": OPERATORS,
    "statements": STATEMENTS,
    "cuda": CUDA,
}
