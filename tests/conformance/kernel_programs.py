"""A kernel as text, and one way to run it on the emulator, on Numba's simulator or on a GPU.

Every kernel is `kernel(x, n, fout, iout)`: 256 float32 and 256 int32 in, and (65, 4) float64 and int64 out.
"""

import hashlib
import linecache
from typing import NamedTuple

import numpy as np

IMPORTS = """
import math
import numpy as np
from numba import cuda, float32, float64, int8, int16, int32, int64, uint8, uint32, uint64
from numba.types import float16
FULL = 0xFFFFFFFF
"""


class Program(NamedTuple):
    name: str
    source: str
    grid: tuple = (1,)
    block: tuple = (32,)
    shared_bytes: int = 0

    @property
    def digest(self):
        """Ties a recorded output to the program that gave it."""
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:16]

    def kernel(self):
        """Define the kernel as a notebook's cell does: from text that only `linecache` knows."""
        text, file = IMPORTS + self.source, f"<kernel {self.name}>"
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        scope = {"__name__": __name__}
        exec(compile(text, file, "exec"), scope)
        return scope["kernel"]

    def run(self, launcher=lambda kernel: kernel):
        """The two outputs. `launcher` is `fa.trace`, or nothing for Numba's own launch."""
        i = np.arange(256)
        x = ((i * 37 % 101 - 50) / 13).astype(np.float32)
        n = (i * 53 % 211 - 105).astype(np.int32)
        fout, iout = np.zeros((65, 4)), np.zeros((65, 4), np.int64)
        launcher(self.kernel())[self.grid, self.block, 0, self.shared_bytes](x, n, fout, iout)
        return fout, iout
