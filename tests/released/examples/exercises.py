from numba import cuda

import fa_course as fa

task = fa.exercise("row_sums")


@cuda.jit
def row_sums(x, out):  # a thread for each row: right, but its loads are scattered
    row = cuda.grid(1)
    if row < x.shape[0]:
        total = x[row, 0]
        for column in range(1, x.shape[1]):
            total += x[row, column]
        out[row] = total


verdict = task.check(row_sums)
assert not verdict.passed and verdict.kind == "budget"
print(verdict.trace)  # the counters of every line; fa.show draws pictures from it too
