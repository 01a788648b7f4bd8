"""Kernels that Numba's simulator cannot run, or gets wrong. Each is a body, run by one block of 64 threads.

Their floats are exact or rounded once, so the GPU's results are matched to the last bit; `CLOSE` names the exceptions.
"""

import textwrap

from kernel_programs import Program

BODIES = {
    "shuffles": """
        iout[t, 0] = cuda.shfl_sync(FULL, n[t], 5)
        iout[t, 1] = cuda.shfl_up_sync(FULL, n[t], 3)
        iout[t, 2] = cuda.shfl_down_sync(FULL, n[t], 7)
        iout[t, 3] = cuda.shfl_xor_sync(FULL, n[t], 21)
        fout[t, 0] = cuda.shfl_sync(FULL, x[t], t * 7)
        fout[t, 1] = cuda.shfl_xor_sync(FULL, x[t] * 0.1, 1)
        fout[t, 2] = cuda.shfl_down_sync(FULL, x[t], t % 5)
        fout[t, 3] = cuda.shfl_sync(-1, int64(n[t]) << 35, 31 - lane)
    """,
    "shuffles_past_the_warp": """
        iout[t, 0] = cuda.shfl_down_sync(FULL, n[t], 32)
        iout[t, 1] = cuda.shfl_up_sync(FULL, n[t], 33)
        iout[t, 2] = cuda.shfl_xor_sync(FULL, n[t], 34)
        iout[t, 3] = cuda.shfl_sync(FULL, n[t], -1)
    """,
    "shuffles_in_half_a_warp": """
        if lane < 16:
            iout[t, 0] = cuda.shfl_xor_sync(0xFFFF, n[t], 9)
            iout[t, 1] = uint32(cuda.ballot_sync(0xFFFF, n[t] > 0))
        else:
            iout[t, 0] = cuda.shfl_sync(0xFFFF0000, n[t], 17)
            iout[t, 2] = cuda.all_sync(0xFFFF0000, lane > 3)
    """,
    "warp_scan_and_sum": """
        total, running = x[t], n[t]
        for step in (1, 2, 4, 8, 16):
            total += cuda.shfl_xor_sync(FULL, total, step)
            below = cuda.shfl_up_sync(FULL, int32(running), step)
            if lane >= step:
                running += below
        fout[t, 0], iout[t, 0] = total, running
    """,
    "votes": """
        iout[t, 0] = cuda.ballot_sync(FULL, n[t] > 0 or lane == 31)
        iout[t, 1] = cuda.any_sync(FULL, t == 40)
        iout[t, 2] = cuda.all_sync(FULL, t != 40)
        iout[t, 3] = cuda.eq_sync(FULL, t > 40)
    """,
    "matches_and_masks": """
        iout[t, 0] = cuda.match_any_sync(FULL, n[t] & 3)
        iout[t, 1] = cuda.lanemask_lt()
        iout[t, 2] = cuda.activemask()
        iout[t, 3] = cuda.laneid + cuda.warpsize
    """,
    "counting_barriers": """
        iout[t, 0] = cuda.syncthreads_count(int32(n[t] > 0))
        iout[t, 1] = cuda.syncthreads_and(int32(t < 63))
        iout[t, 2] = cuda.syncthreads_or(int32(t == 63))
    """,
    "integer_atomics": """
        cuda.atomic.add(iout, (t % 3, 0), n[t])
        cuda.atomic.sub(iout, (t % 3, 1), n[t])
        cuda.atomic.max(iout, (t % 3, 2), n[t])
        cuda.atomic.min(iout, (t % 3, 3), n[t])
        cuda.atomic.or_(iout, (4, 0), 1 << t % 40)
        cuda.atomic.xor(iout, (4, 1), n[t])
        cuda.atomic.and_(iout, (4, 2), n[t])
    """,
    "atomics_return_the_old_value": """
        iout[t, 1] = cuda.atomic.exch(n, t, t)
        iout[t, 2] = cuda.atomic.add(n, t, 2147483647)
        iout[t, 3] = cuda.atomic.cas(n, t + 64, n[t + 64] + t % 2, 7)
        iout[t, 0] = n[t] + n[t + 64]
        fout[t, 0] = cuda.atomic.add(x, t, 0.1)
        fout[t, 1] = cuda.atomic.max(x, t, 0.3)
        fout[t, 2] = x[t]
    """,
    "atomic_tickets": """
        count = cuda.shared.array(2, uint32)
        if t < 2:
            count[t] = 0
        cuda.syncthreads()
        iout[cuda.atomic.add(count, 0, 1), 0] = 1
        cuda.atomic.inc(count, 1, 9)
        cuda.syncthreads()
        iout[t, 1] = count[t % 2]
    """,
    "stores_narrow": """
        small = cuda.local.array(1, int8)
        word = cuda.shared.array(64, int32)
        half = cuda.shared.array(64, float16)
        small[0] = n[t] * 5
        word[t] = n[t] * 123456789
        half[t] = x[t] * 20000.0
        cuda.syncthreads()
        iout[t, 0], iout[t, 1], fout[t, 0] = small[0], word[63 - t], half[63 - t]
        iout[t, 2] = x[t]
    """,
    "float_to_integer_saturates": """
        iout[t, 0] = int32(x[t] * float32(1e9))
        iout[t, 1] = uint32(x[t] * float32(2e9))
        iout[t, 2] = int64(x[t] * 1e19)
    """,
    "a_sum_that_starts_as_an_integer": """
        wide, narrow = 0, float32(0)
        for i in range(50):
            wide += x[t + i]
            narrow += x[t + i]
        fout[t, 0], fout[t, 1] = wide, narrow
    """,
    "branches_unify_their_types": """
        value = x[t]
        if t > 1000:
            value = 0.0
        fout[t, 0] = value / x[t + 1]
        top = -math.inf
        for i in range(3):
            top = max(top, x[t + i])
        fout[t, 1] = top / float32(3)
    """,
    "a_name_assigned_afresh_changes_type": """
        value = 0.1
        fout[t, 0] = value * x[t]
        value = x[t]
        fout[t, 1] = value / float32(3)
        value = n[t]
        iout[t, 0] = value // 7
    """,
    "a_loop_widens_its_first_pass": """
        value = x[t]
        for i in range(2):
            fout[t, i] = value / float32(3)
            value = value * 0.1
    """,
    "a_hash_overflows": """
        h, wide = uint32(n[t]), int64(n[t])
        for i in range(9):
            h = uint32(h * 2654435761 + i) ^ uint32(h >> 13)
            wide = wide * 6364136223846793005 + 1
        iout[t, 0], iout[t, 1] = h, wide
    """,
    "half_precision_sum": """
        total = float16(0)
        for i in range(40):
            total = cuda.fp16.hfma(float16(x[t + i]), float16(x[i]), total)
        fout[t, 0] = total
    """,
    "dynamic_shared_arrays_overlap": """
        floats = cuda.shared.array(0, float32)
        words = cuda.shared.array(0, int32)
        floats[64:][t] = x[t]
        cuda.syncthreads()
        iout[t, 0], iout[t, 1] = words[127 - t], floats.size
    """,
    "bits_of_a_float": """
        iout[t, 0] = float32(x[t]).view(int32)
        iout[t, 1] = x.view(int32)[t]
    """,
    "wide_moves": """
        tile = cuda.shared.array((64, 8), float16, alignment=16)
        a, b, c, d = hw.load16(x, 4 * t)
        hw.store16(tile, (t, 0), (a, b, c, d, d, c, b, a))
        cuda.syncthreads()
        fout[t, 0], fout[t, 1] = hw.load_pair(tile, (63 - t, 2))
        fout[t, 2] = hw.load16(tile, (t ^ 1, 0))[7]
    """,
    "async_copies": """
        tile = cuda.shared.array((2, 256), float32, alignment=16)
        for stage in range(2):
            hw.copy_async(tile, (stage, 4 * t), x, 4 * (t ^ (stage + 1)))
            hw.commit_copies()
        for stage in hw.unroll(range(2)):
            hw.wait_copies(1 - stage)
            cuda.syncthreads()
            fout[t, stage] = tile[stage, 255 - 3 * t]
    """,
    "special_function_unit": """
        fout[t, 0], fout[t, 1] = hw.exp2(x[t]), hw.reciprocal(x[t])
        fout[t, 2] = hw.exp2(float32(n[t] - 100))
    """,
    "tensor_cores": """
        tile = cuda.shared.array((16, 40), float16, alignment=32)
        sums = cuda.shared.array((32, 24), float32, alignment=32)
        for i in range(t, 512, 64):
            tile[i // 32, i % 32] = float32((n[i % 251] + i // 251) % 7 - 3)
        cuda.syncthreads()
        first, second = cuda.local.array(8, float32), cuda.local.array(8, float32)
        for e in hw.unroll(range(8)):
            first[e], second[e] = e, 0
        hw.mma(first, hw.load_a(tile, (0, t // 32 * 16)), hw.load_b_transposed(tile, (0, 16)))
        hw.mma(second, hw.as_operand(first), hw.load_b(tile, (0, 0)))
        hw.store_accumulator(sums, (t // 32 * 16, 0), second)
        cuda.syncthreads()
        hw.load_accumulator(second, sums, (16 - t // 32 * 16, 0))
        for e in hw.unroll(range(8)):
            fout[t, e // 2] += first[e] * (1 + 1000 * (e % 2))
            iout[t, e // 2] += int(second[e]) * (1 + 1000 * (e % 2)) + int(sums[t // 2, t % 2 * 8 + e]) * 10**7
    """,
}
CLOSE = {"special_function_unit"}
HEAD = """
from fa_course import hardware as hw

@cuda.jit
def kernel(x, n, fout, iout):
    t = cuda.threadIdx.x
    lane = t % 32"""

PICKED = [
    Program(name, HEAD + textwrap.indent(textwrap.dedent(body), "    "), (1,), (64,), 512)
    for name, body in BODIES.items()
]
