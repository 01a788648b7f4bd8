"""Seeded random kernels in the style of a learner's: free of races, with results that do not depend on rounding.

Integers never depend on floats, so a fused multiply-add cannot change a branch. Without `gpu_only`, a kernel keeps to
what Numba's simulator computes as a GPU does: no overflow, no warp primitives, and float64. With `logic`, conditions
also mix values that are the same in all threads with those that are not, and there are more atomics. Its floats are
multiples of 1/8, so they are exact.
"""

import math
import random
from contextlib import contextmanager

from kernel_programs import Program

SHAPES = [
    ((1,), (32,)), ((2,), (20,)), ((1,), (45,)), ((3,), (7,)), ((2, 2), (4, 3)), ((1, 2), (9, 3)),
    ((2, 1, 2), (2, 3, 2)), ((1,), (5, 4, 2)),
]  # fmt: skip
WHOLE_WARPS = [((1,), (32,)), ((1,), (64,)), ((2,), (8, 4)), ((1,), (4, 4, 4))]

HELPERS = """
TABLE = np.array([3, -1, 4, 1, -5, 9, 2, 6], np.int64)
STEPS = (2, -3, 5, 7)


@cuda.jit(device=True)
def clamp(value, low, high):
    if value < low:
        return low
    if value > high:
        return high
    return value


@cuda.jit(device=True)
def split(value, base):
    return value // base, value % base


@cuda.jit(device=True)
def first_above(row, limit):
    for position in range(len(row)):
        if row[position] > limit:
            return position
    return -1


@cuda.jit(device=True)
def bump(row, position, amount):
    if amount % 3 == 0:
        return
    row[position % len(row)] = clamp(row[position % len(row)] + amount, -999, 999)
"""


class Writer:
    def __init__(self, seed, gpu_only, logic):
        self.rng = random.Random(seed)
        self.gpu_only, self.logic = gpu_only, logic
        self.grid, self.block = self.pick(*(WHOLE_WARPS if gpu_only else SHAPES))
        self.threads = math.prod(self.block)
        self.lines, self.indent, self.counters, self.loops = [], 2, [], 0

    def below(self, n):
        return int(self.rng.random() * n)  # `random` alone is promised to stay the same across Python versions

    def pick(self, *choices):
        return choices[self.below(len(choices))]

    def fill(self, template, depth=2):
        """$I, $F and $C become an integer, a float and a condition; $K a small constant; $V and $U variables.

        $P and $N become a float and an integer that are the same in all threads.
        """
        parts = {
            "I": lambda: self.integer(depth - 1),
            "F": lambda: self.real(depth - 1),
            "C": lambda: self.condition(depth - 1),
            "K": lambda: str(2 + self.below(6)),
            "V": lambda: self.pick("a", "b", "c"),
            "P": lambda: self.pick("(len(x) / 512)", "(cuda.blockDim.x * 0.125)", "(1.0 - cuda.gridDim.x)", "0.75"),
            "N": lambda: self.pick("iout.shape[1]", "cuda.gridDim.y", "(len(n) - 256)", "cuda.blockDim.x", "BIAS"),
            "U": lambda: self.pick("u", "v"),
        }
        first, *rest = template.split("$")
        return first + "".join(parts[piece[0]]() + piece[1:] for piece in rest)

    def integer(self, depth):
        if depth <= 0:
            return self.pick("a", "b", "c", "t", "g", "BIAS", str(self.below(19) - 9), *self.counters, *self.counters)
        forms = [
            "($I + $I)", "($I - $I)", "($I * $K)", "($I // $K)", "($I // -$K)", "($I % $K)", "($I % -$K)", "(-$I)",
            "($I & $I)", "($I | $I)", "($I ^ $I)", "(~$I)", "($I >> $K)", "($I << ($I & 3))", "abs($I)", "min($I, $I)",
            "max($I, $I, $K)", "($I if $C else $I)", "int($C)", "clamp($I, -$K, $K)", "split($I, $K)[1]",
            "int64(n[$I % 256])", "int64(n[$K:][$I % 200])", "int64(n[::-1][$I % 256])", "int64(n[$K::3][$I % 64])",
            "table[$I % 8]", "STEPS[$I % 4]", "mine[$I % 4]", "grid2[$I % 2, $I % 3]", "first_above(mine, $I)",
            "first_above(grid2[:, 1], $I)", "len(n[$K : 9 + $I % 7])", "int($I / 4)", "int(math.floor($I * 0.25))",
            "(($I % 9) ** 2)", "cuda.threadIdx.y", "cuda.blockIdx.x", "cuda.gridsize(1)", "iout.shape[1]",
        ]  # fmt: skip
        if self.gpu_only:
            forms += [
                "int64(int8($I * 37))", "int64(uint8($I))", "int64(int16($I * 4099))", "int64(int32($I * 123456789))",
                "int64(uint32($I) >> 20)", "int64(cuda.popc(uint32($I)))", "int64(cuda.clz(uint32($I)))",
                "int64(cuda.laneid)", "($I // ($I % 3))", "int64(int32($I) * int32(99991) * int32(99991) >> 24)",
            ]  # fmt: skip
        if self.logic:
            forms += 3 * ["(int($C) + int($C))", "($N or $I)", "($I and $N)", "($N if $C else $I)", "int($P * 8)"]
        return self.fill(self.pick(*forms), depth - self.below(2))

    def real(self, depth):
        if depth <= 0:
            return self.pick("u", "v", "0.375", self.fill("float64(x[$I % 256])", 1), self.fill("($I / 8)", 1))
        forms = [
            "($F + $F)", "($F - $F)", "($F * $F)", "($F / (1.5 + abs($F)))", "max($F, $F)", "min($F, 2.0)", "(-$F)",
            "math.sin($F)", "math.cos($F)", "math.exp(-abs($F))", "math.sqrt(1.0 + abs($F))", "math.tanh($F)",
            "math.log(1.0 + abs($F))", "math.erf($F)", "math.hypot($F, 1.0)", "math.fabs($F)", "($F if $C else $F)",
            "($F + $I)", "($F ** 2)", "math.atan($F)",
        ]  # fmt: skip
        return self.fill(self.pick(*forms), depth - self.below(2))

    def condition(self, depth):
        forms = ["($I < $I)", "($I >= $I)", "($I % $K == 0)", "($I % 2 != 0)", "(-$K < $I <= 9)", "(t % $K < 2)"]
        if depth > 0:
            forms += ["($C and $C)", "($C or $C)", "(not $C)", "(t < $K and n[t * 30] > 0)", "(BIAS > 0)"]
        if self.logic:
            forms += ["($P < $P)", "(0.0 < $P < 1.0)", "($N > $K)", "(-1 < $P <= $N < $I)", "($I / 8 >= $P)"]
            forms += ["(not $P)", "math.isnan($P)", "($P in (0.5, 0.0))", "($N not in (1, 4))", "(($N, t) < (4, $K))"]
        if self.logic and depth > 0:
            forms += 2 * ["($C & $C)", "($C | $C)", "($C ^ $C)", "($C == $C)", "($C and $C or $C)"]
            forms += 2 * ["($C if $C else $C)", "(not ($C or $C) and $C)", "bool($P and $I)", "max($C, $C)"]
        return self.fill(self.pick(*forms), depth)

    def emit(self, *templates):
        self.lines += ["    " * self.indent + self.fill(template, 3) for template in templates]

    @contextmanager
    def under(self, header):
        self.emit(header)
        self.indent += 1
        yield
        self.indent -= 1

    def body(self, depth, may_return):
        for _ in range(1 + self.below(2)):
            self.statement(depth, may_return)

    def statement(self, depth, may_return):
        """Something that one thread can do by itself."""
        kind = self.below(11) if depth else 10
        if kind < 3:
            for header in ("if $C:", "elif $C:", "else:")[: 3 if kind == 0 else 1] + ("else:",) * (kind == 1):
                with self.under(header):
                    self.body(depth - 1, may_return)
        elif kind < 6:
            self.loop(depth, may_return)
        elif self.logic and self.below(2):  # no result depends on the order of the threads
            self.emit(*self.pick(
                ["cuda.atomic.or_(iout, (63, 0), 1 << $I % 60)"], ["cuda.atomic.xor(iout[63], 1, $I % 4096)"],
                ["cuda.atomic.sub(iout, (63, 2), $N)"], ["cuda.atomic.add(iout, (63, -1), int($C))"],
                ["cuda.atomic.nanmax(fout, (63, 0), $P)"], ["cuda.atomic.sub(fout[63], 1 + $I % 3, $P)"],
                ["$V = cuda.atomic.exch(row, 3, $I % 90)"], ["$V += cuda.atomic.and_(row, 3, $I) % 11"],
                ["$V = cuda.atomic.cas(row, 3, $I % 2, $N)"], ["$V += int($C and cuda.atomic.add(row, 3, 1) > 2)"],
                ["level = $P", "while level < 1.0 and ($C or level < 0.5):", "    level += 0.375", "    c += 1"],
                ["flag = $C", "if $C:", "    flag = $C", "$V += 3 if flag or $C else -1"],
            ))  # fmt: skip
        else:
            self.emit(*self.pick(
                ["$V = $I % 1009 - 500"], ["$V += $I % 17"], ["$V ^= $I & 63"], ["$V //= $K"], ["a, b = b, a"],
                ["b, c = split($I % 999, $K)"], ["$U = math.sin($F) * 3.0"], ["$U += math.tanh($F)"],
                ["mine[$I % 4] = $I % 101"], ["mine[t % 4] += $K"], ["grid2[$I % 2][$I % 3] = $I % 53"],
                ["bump(mine[1:], $I, $I)"], ["bump(grid2[$I % 2], $I, $I)"], ["row[3] += $I % 100"],
                ["pair = (a + 1, b - t)", "b, a = pair[0] % 701, pair[1] % 701"],
                ["cuda.atomic.add(totals, $I % 2, $I % 50)"], ["cuda.atomic.max(totals, 2, $I % 997)"],
                ["cuda.atomic.min(iout, (64, 3), -($I % 997))"], ["cuda.atomic.add(fout, (64, $I % 2), $I % 8 / 4)"],
            ))  # fmt: skip

    def loop(self, depth, may_return):
        self.loops += 1
        name = f"i{self.loops}"
        header = self.pick(
            "for @ in range($K):", "for @ in range($I % 5):", "for @ in range(t % 3, 7, 2):", "for @ in STEPS:",
            "for @ in range($I % 6, -1, -2):", "for @, item in enumerate(table[: $I % 4]):", "while @ < t % $K:",
            "while True:",
        ).replace("@", name)  # fmt: skip
        if header.startswith("while"):
            self.emit(f"{name} = 0")
        with self.under(header):
            self.counters.append(name)
            if header.startswith("while"):
                self.emit(f"{name} += 1", f"if {name} > 1 + (g + 2) % 4:", "    break")
            self.emit(f"c = (c * 3 + {'item' if 'item' in header else name}) % 499")
            if self.below(3):
                self.emit("if $C:", "    " + self.pick("break", "continue", "return" if may_return else "continue"))
            self.body(depth - 1, may_return)
            self.counters.pop()

    def together(self):
        """Something that the whole block does."""
        n, sync = self.threads, "cuda.syncthreads()"
        choices = [
            ["tile[t] = $V", sync, f"$V = (tile[$I % {n}] + tile[::-1][t]) % 887", sync],
            ["dynamic[t] = $U", sync, f"$U = dynamic[(t + $K) % {n}]", sync],
            ["sheet[t % 2, t // 2] = $V", sync, f"$V = sheet[$I % 2][$I % {n // 2}]", sync],
            ["if t == 0:", "    tile[0] = 0", sync, "cuda.atomic.add(tile, 0, $I % 9)", sync, "$V = tile[0]", sync],
            ["$V += cuda.syncthreads_count(1 if $C else 0)", sync],
            [
                "tile[t] = $V", sync, "reach = 32", "while reach > 0:", f"    if t < reach and t + reach < {n}:",
                "        tile[t] += tile[t + reach]", f"    {sync}", "    reach //= 2", "$V = tile[0] % 641", sync,
            ],
        ]  # fmt: skip
        if self.gpu_only:
            choices += 2 * [
                ["$V = cuda.shfl_sync(FULL, $I % 900, $I % 32)"], ["$U += cuda.shfl_xor_sync(FULL, $U, $K)"],
                ["$V = cuda.shfl_up_sync(FULL, $V, $K) - cuda.shfl_down_sync(FULL, $V, $K) // 2"],
                ["$V = int64(uint32(cuda.ballot_sync(FULL, $C))) % 991"],
                ["$V += int(cuda.any_sync(FULL, t == $I)) + 2 * int(cuda.all_sync(FULL, t != $I))"],
                ["tile[t] = $V", "cuda.syncwarp()", "$V = tile[t ^ $K]", sync],
            ]  # fmt: skip
        self.emit(*self.pick(*choices))


def generate(seed, gpu_only=False, logic=False):
    w = Writer(seed, gpu_only, logic)
    for _ in range(2):
        w.body(2, may_return=False)
        w.together()
    save = ["row[0], row[1] = a, b", "row[2] = c + mine[t % 4] + grid2[t % 2, 1]", "fout[g, 0], fout[g, 1] = u, v"]
    w.emit(*save)
    w.statement(3, may_return=True)
    w.emit("if $C:", "    return", "c += 1", *save)
    source = f"""{HELPERS}

def make(BIAS):
    @cuda.jit
    def kernel(x, n, fout, iout):
        t = cuda.threadIdx.x + cuda.blockDim.x * (cuda.threadIdx.y + cuda.blockDim.y * cuda.threadIdx.z)
        g = t + {w.threads} * (cuda.blockIdx.x + cuda.gridDim.x * (cuda.blockIdx.y + cuda.gridDim.y * cuda.blockIdx.z))
        tile = cuda.shared.array({w.threads}, int64)
        sheet = cuda.shared.array((2, {w.threads // 2 + 1}), int64)
        dynamic = cuda.shared.array(0, float64)
        table = cuda.const.array_like(TABLE)
        mine = cuda.local.array(4, int64)
        grid2 = cuda.local.array((2, 3), int64)
        for e in range(6):
            mine[e % 4] = t - e
            grid2[e // 3, e % 3] = e * g
        gx, gy, gz = cuda.grid(3)
        a, b, c = int64(n[g]), gx - 2 * gy, gz + 1
        u, v = float64(x[g]), 0.5
        row, totals = iout[g], iout[64]
{chr(10).join(w.lines)}

    return kernel


kernel = make({w.below(7) - 3})
"""
    family = "gpu" if gpu_only else "logic" if logic else "portable"
    return Program(f"{family}_{seed}", source, w.grid, w.block, 8 * w.threads)
