import numpy as np
from numba import cuda

import fa_course as fa


@cuda.jit
def every_other(x, out):
    i = cuda.grid(1)
    out[i] = x[2 * i]


x, out = np.arange(256, dtype=np.float32), np.zeros(128, np.float32)
t = fa.trace(every_other)[2, 64](x, out)
assert (t.global_load_requests, t.global_load_sectors) == (4, 32)
assert t.by_array["out"].store_sectors_per_request == 4
print(t)  # the source, with the counters beside each line
