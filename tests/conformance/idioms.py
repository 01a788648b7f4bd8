"""Ways of writing a kernel that the generator does not produce, and that Numba's simulator runs as a GPU does."""

import textwrap

from kernel_programs import Program

BODIES = {
    "a_sum_that_starts_as_zero": """
        total, pair = 0, (0, 1)
        for i in range(t % 4 + 1):
            total += x[i] / float64(4)
            pair = (pair[0] + x[i] / float64(2), pair[1] + 1)
        fout[t, 0], fout[t, 1], iout[t, 0] = total, pair[0], pair[1]
    """,
    "a_constant_on_one_path": """
        scale, flag = 1, False
        if t % 3:
            scale = 0.5
        elif t > 9:
            flag = 7
        fout[t, 0], iout[t, 0] = scale, flag
    """,
    "the_loop_variable_after_its_loop": """
        for i in range(1 + t % 5):
            if n[t + i] > 50:
                break
        for j in range(3):
            j += t
        iout[t, 0], iout[t, 1] = i, j
    """,
    "else_after_a_loop": """
        for i in range(4):
            if n[t + i] > 60:
                iout[t, 0] = i + 1
                break
        else:
            iout[t, 1] = 1
        k = t % 4
        while k < 3:
            k += 1
            if n[k + t] < -60:
                break
        else:
            iout[t, 2] = k
    """,
    "a_grid_stride_loop": """
        for i in range(cuda.grid(1), n.size, cuda.gridsize(1)):
            iout[t, i % 4] += n[i]
    """,
    "loops_over_arrays": """
        for value in n[t : t + t % 4]:
            iout[t, 0] += value
        for a, b in zip(n[t:], x[: t % 5]):
            fout[t, 0] += float64(a) * b
        for i, (a, b) in enumerate(zip((1, 2, 3), n[t:]), 1):
            iout[t, i] = a * b
    """,
    "swapping_buffers": """
        front = cuda.shared.array(40, int64)
        back = cuda.shared.array(40, int64)
        front[t] = n[t]
        for step in (1, 2, 4, 8, 16, 32):
            cuda.syncthreads()
            back[t] = front[t] + (front[t - step] if t >= step else 0)
            front, back = back, front
        iout[t, 0] = front[t]
    """,
    "a_different_array_in_each_thread": """
        source = n[:100] if t % 2 else n[100:]
        target = iout[t, :2]
        if t % 3 == 0:
            target = iout[t, 2:]
        target[t % 2] = source[t] + len(source)
    """,
    "slices_are_assigned": """
        mine = cuda.local.array((2, 4), int64)
        mine[:] = 0
        mine[1, t % 3 :] = t
        mine[0][::2] = 5
        for e in range(4):
            iout[t, e] = mine[0, e] + mine[1, e]
    """,
    "transposes_and_reshapes": """
        square = n.reshape(16, 16)
        iout[t, 0], iout[t, 1] = square.T[t % 16, 3], square[2:, ::-3][t % 14, 1]
        iout[t, 2] = square.shape[0] + square[t % 16].size + square.ndim
        iout[t, 3] = n.reshape((4, 8, 8))[t % 4, t % 8][2:][1]
    """,
    "tuples": """
        place = t, t % 4
        iout[place] = sum((t, 2, 3)) + max((t, 9)) + len(place)
        quotient, rest = divmod(n[t], 7)
        (a, b), c = (quotient, rest), place[-1]
        fout[t, 0], fout[t, 1] = a * b + c, t in (3, 5, 8)
    """,
    "chained_assignments": """
        a = b = iout[t, 0] = t * 2
        c: int = a + b
        d = c % 7
        if d > 3:
            iout[t, 1] = d
        iout[t, 2] = 3 < t <= 20 != d
    """,
    "a_guard_protects_an_index": """
        i = 7 * t
        if i < n.size and n[i] > 0:
            iout[t, 0] = 1
        iout[t, 1] = n[i] if i < len(n) else -1
        while i < 256 and n[i] < 0:
            i += 1
        iout[t, 2] = i
    """,
    "numpy_scalars": """
        fout[t, 0] = np.float64(np.float32(t) * np.float32(0.1)) + np.pi + math.e
        iout[t, 0] = np.int32(x[t] * 3) + round(x[t] * 2)
        fout[t, 1] = max(-np.inf, x[t]) * min(math.inf, 2)
    """,
}
HEAD = """
@cuda.jit
def kernel(x, n, fout, iout):
    t = cuda.threadIdx.x"""

IDIOMS = [
    Program(name, HEAD + textwrap.indent(textwrap.dedent(body), "    "), (1,), (40,)) for name, body in BODIES.items()
]
