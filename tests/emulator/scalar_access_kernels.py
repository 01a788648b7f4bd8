"""Small kernels whose memory counters were read with Nsight Compute; scalar_access_h100.json holds the readings.

Each is launched as kernel[grid, block](src, dst, p) on float32 arrays of 8192 elements.
"""

from numba import cuda, float32


@cuda.jit
def global_stride(src, dst, p):
    i = cuda.grid(1)
    dst[i] = src[i * p]


@cuda.jit
def global_offset(src, dst, p):
    i = cuda.grid(1)
    dst[i + p] = src[i + p]


@cuda.jit
def global_guarded(src, dst, p):
    i = cuda.grid(1)
    if i < p:
        dst[i] = src[i]


@cuda.jit
def shared_stride(src, dst, p):
    tile = cuda.shared.array(2048, float32)
    t = cuda.threadIdx.x
    tile[t * p] = src[t]
    cuda.syncthreads()
    dst[t] = tile[(31 - t) * p]


@cuda.jit
def shared_broadcast(src, dst, p):
    tile = cuda.shared.array(32, float32)
    t = cuda.threadIdx.x
    tile[t] = src[t]
    cuda.syncthreads()
    dst[t] = tile[t // p]


@cuda.jit
def tile_transpose(src, dst, p):
    tile = cuda.shared.array(32 * 33, float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    tile[y * p + x] = src[y * 32 + x]
    cuda.syncthreads()
    dst[y * 32 + x] = tile[x * p + y]


CASES = [
    *((global_stride, 2, 64, p) for p in (0, 1, 2, 8, 32)),
    *((global_offset, 2, 64, p) for p in (1, 8)),
    (global_guarded, 2, 64, 70),
    *((shared_stride, 1, 32, p) for p in (1, 2, 32, 33)),
    *((shared_broadcast, 1, 32, p) for p in (4, 32)),
    *((tile_transpose, 1, (32, 32), p) for p in (32, 33)),
]
