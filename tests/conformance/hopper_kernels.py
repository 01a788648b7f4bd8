"""Small kernels for each of Hopper's primitives and layouts. Their results are exact, so a digest stands for them.

On an H100 or H200, `python tests/conformance/hopper_kernels.py` records hopper_outputs.json.
"""

import hashlib
import json
from functools import cache, partial
from pathlib import Path

import numpy as np
from numba import cuda, float32, uint32, uint64
from numba.types import float16

import fa_course as fa
from fa_course.hardware import hopper as h
from fa_course.hardware import unroll, view
from fa_course.hardware.detect import default_device
from fa_course.hardware.dtypes import DTYPES
from fa_course.hardware.hopper.products import WIDTHS
from fa_course.kernels.common.warpgroup import column_of, row_of
from fa_course.kernels.step import Launch

RECORD = Path(__file__).with_name("hopper_outputs.json")
ROWS, TILE_BYTES = 16, 2 * 16 * h.LINE


@cache
def copy_kernel(dtype, add=False):
    send = h.add_tile_out if add else h.copy_tile_out
    line = h.LINE // dtype.itemsize

    @cuda.jit
    def there_and_back(source, corner, target, target_corner, raw):
        tile = view(cuda.shared.array(0, float16, alignment=1024).view(dtype), 0, (2, ROWS, line))
        words = cuda.shared.array(0, uint32, alignment=1024)
        barriers = view(cuda.shared.array(0, uint64, alignment=1024), TILE_BYTES // 8, (1,))
        if cuda.threadIdx.x == 0:
            h.init_barrier(barriers, 0, 1)
            h.proxy_fence()
            h.arrive_expecting(barriers, 0, TILE_BYTES)
            h.copy_tile_in(tile, source, corner, barriers, 0)
        cuda.syncthreads()
        h.wait_phase(barriers, 0, 0)
        for i in range(cuda.threadIdx.x, len(raw), 32):
            raw[i] = words[i]
        if cuda.threadIdx.x == 0:
            send(target, target_corner, tile)
            h.wait_tiles_out()

    return there_and_back


def copy_case(precision, corner, target_corner, columns):
    """The arrays' rows are 136 elements apart, of which the maps cover `columns`."""
    dtype = DTYPES[precision]
    bits = np.arange(1, 1 + 2 * 40 * 136, dtype=f"u{dtype.itemsize}").reshape(2, 40, 136)
    source, target, raw = bits.view(dtype), (bits + 20000).view(dtype), np.zeros(1024, np.uint32)
    source_map, target_map = (h.TensorMap(array[:, :, :columns], ROWS) for array in (source, target))
    args = source_map, corner, target_map, target_corner, raw
    return Launch(copy_kernel(dtype), 1, 32, TILE_BYTES + 8, args), (raw, target)


def add_case():
    source, target = (np.arange(2 * 40 * 136, dtype=np.float32).reshape(2, 40, 136) * n for n in (1, 3))
    args = h.TensorMap(source, ROWS), (0, 3, 8), h.TensorMap(target, ROWS), (1, 33, 104), np.zeros(1024, np.uint32)
    return Launch(copy_kernel(source.dtype, True), 3, 32, TILE_BYTES + 8, args), (target,)


@cache
def product_kernel(dtype, width):
    strips = -(-width // 64)
    b_start, t_start = 2 * 128 * 64, 2 * 128 * 64 + strips * 32 * 64
    end = t_start + 2 * width * 64

    @cuda.jit(device=True, forceinline=True)
    def keep(out, acc):
        h.finish_product(acc, 0)
        for e in unroll(range(len(acc))):
            out[cuda.threadIdx.x, e] = acc[e]

    @cuda.jit
    def every_form(a_map, b_map, t_map, out):
        shared = cuda.shared.array(0, float16, alignment=1024).view(dtype)
        a, b = view(shared, 0, (2, 128, 64)), view(shared, b_start, (strips, 32, 64))
        t = view(shared, t_start, (2, width, 64))
        barriers = view(cuda.shared.array(0, uint64, alignment=1024), end // 4, (1,))
        if cuda.threadIdx.x == 0:
            h.init_barrier(barriers, 0, 1)
            h.proxy_fence()
            h.arrive_expecting(barriers, 0, 2 * end)
            h.copy_tile_in(a, a_map, (0, 0), barriers, 0)
            h.copy_tile_in(b, b_map, (0, 0), barriers, 0)
            h.copy_tile_in(t, t_map, (0, 0), barriers, 0)
        cuda.syncthreads()
        h.wait_phase(barriers, 0, 0)
        acc, words = h.accumulator(width), cuda.local.array(20, uint32)
        for w in unroll(range(20)):
            words[w] = h.load_word(a, h.swizzled(a, cuda.threadIdx.x // 32 * 16 + row_of(w % 2), column_of(2 * w)))
        h.start_product(acc, a[:, 64:128], b, False)
        keep(out[0], acc)
        h.start_product_transposed(acc, a[:, 64:128], t, False, 80)
        keep(out[1], acc)
        h.start_product(acc, words, b, False)
        h.start_product_transposed(acc, words, t, True, 80)
        keep(out[2], acc)
        for w in unroll(range(8)):  # sums that a word cannot hold exactly
            words[w] = h.round_pair(a, acc[2 * w % len(acc)] * float32(3), acc[(2 * w + 1) % len(acc)] * float32(3))
        h.start_product(acc, words, b, True)
        keep(out[3], acc)
        h.start_product_left_transposed(acc, a[1:, 32:64], b, False)
        keep(out[4], acc)

    return every_form, 2 * end + 8


def product_case(precision, width):
    dtype, rng = DTYPES[precision], np.random.RandomState(width)
    shapes = (128, 128), (32, width), (width, 128)
    maps = [h.TensorMap(rng.randint(-9, 10, shape).astype(dtype), shape[0]) for shape in shapes]
    out = np.zeros((5, 128, width // 2), np.float32)
    kernel, shared_bytes = product_kernel(dtype, width)
    return Launch(kernel, 1, 128, shared_bytes, (*maps, out)), (out,)


@cuda.jit(launch_bounds=(384, 1))
def relay(out):
    """Two warpgroups take what a third writes, and swap it between their warps."""
    box, swapped = cuda.shared.array(128, uint32), cuda.shared.array((2, 128), uint32)
    barriers = cuda.shared.array(2, uint64)
    group, me = divmod(cuda.threadIdx.x, 128)
    if cuda.threadIdx.x == 0:
        h.init_barrier(barriers, 0, 128)
        h.init_barrier(barriers, 1, 256)
    cuda.syncthreads()
    if group == 2:
        h.release_registers(24)
        for turn in range(len(out)):
            h.wait_phase(barriers, 1, turn - 1)
            box[me] = 1000 * turn + me
            h.arrive(barriers, 0)
    else:
        h.claim_registers(240)
        for turn in range(len(out)):
            h.wait_phase(barriers, 0, turn & 1)
            swapped[group, me] = box[me] * (group + 2)
            h.sync_group(1 + group, 128)
            out[turn, group, me] = swapped[group, 127 - me]
            h.arrive(barriers, 1)


def relay_case():
    out = np.zeros((5, 2, 128), np.uint32)
    return Launch(relay, 1, 384, 0, (out,)), (out,)


CORNERS = {  # in, out, and the columns of the arrays
    "inside": ((1, 3, 8), (0, 5, 0), 136),
    "past the ends": ((1, 30, 96), (1, 33, 104), 136),
    "negative": ((0, -5, -8), (0, 0, 8), 136),
    "outside": ((2, 0, 0), (1, 8, 0), 136),
    "out beyond": ((0, 0, 0), (2, 0, 0), 136),
    "ragged columns in": ((0, 0, 0), (0, 40, 0), 21),
    "ragged columns out": ((0, 0, -8), (0, 1, 0), 21),
}
CASES = {
    **{f"copy {p} {name}": partial(copy_case, p, *how) for p in DTYPES for name, how in CORNERS.items()},
    **{f"products fp16 {width}": partial(product_case, "fp16", width) for width in WIDTHS},
    "products bf16 64": partial(product_case, "bf16", 64),
    "three blocks add": add_case,
    "relay": relay_case,
}


def digest(arrays):
    """Adding zero makes the sums' two zeros one."""
    plain = [array + 0 if array.dtype == np.float32 and array.ndim == 3 else array for array in arrays]
    return hashlib.sha256(b"".join(array.tobytes() for array in plain)).hexdigest()[:16]


def outputs(name, runner=fa.launch):
    (kernel, grid, block, shared_bytes, args), arrays = CASES[name]()
    runner(kernel)[grid, block, 0, shared_bytes](*args)
    return arrays


if __name__ == "__main__":
    assert fa.backend() == "gpu"
    record = {"gpu": default_device().name, "digests": {name: digest(outputs(name)) for name in CASES}}
    RECORD.write_text(json.dumps(record, indent=1) + "\n")
