"""What to try, for each bottleneck."""

from .gpus import ATOMICS, DRAM, FP32, FP64, INTEGER, ISSUE, L1, L2, LATENCY, LAUNCH, SPECIAL, STARTS, TENSOR
from .model import Model

GENERAL = {
    DRAM: "Only fewer bytes can help. If each value is read once and nothing is left to fuse, use a narrower type.",
    L2: "Blocks fetch the same data again and again: keep a bigger tile in shared memory or in registers.",
    L1: "Load less for each result: reuse values from registers, or move 16 bytes at a time.",
    ISSUE: "Run fewer instructions. If not yet done, unroll loops, make sizes constants, and move 16 bytes at once.",
    INTEGER: "Index arithmetic sets the time: write uint32(i) round indices, make sizes constants, and unroll.",
    FP32: "The multiply-adds themselves set the time: do fewer, or use the tensor cores.",
    FP64: "This is float64 arithmetic. If that is not meant, write float32(...) round constants and sums.",
    SPECIAL: "Exponentials, roots, divisions or conversions set the time: move any that you can out of the inner loop.",
    TENSOR: "The tensor cores set the time. With these instructions little is left, unless some products can go.",
    ATOMICS: "Atomics on one place take turns: add up in registers, then across the warp or block, and update once.",
    STARTS: "Each block does too little to pay for its start: use bigger blocks, or several elements for each thread.",
    LAUNCH: "The kernel is so short that launching it takes most of the time: fuse it with its neighbours.",
}
MORE_WARPS = {
    "shared memory": "use less shared memory in a block",
    "registers": "keep fewer values in each thread",
    "block slots": "use bigger blocks",
}


def advice(model: Model, bottleneck: str) -> str:
    found = [(key[1], one) for block in model.sample.blocks for (key, _), one in block.accesses.items()]
    if model.limited_by == "the grid" and model.blocks * model.warps < 8 * model.gpu.device.multiprocessors:
        if bottleneck not in (LAUNCH, ATOMICS, DRAM):
            blocks = f"{model.blocks:,} block{'s' * (model.blocks > 1)}"
            return f"{blocks} of this size cannot fill the GPU: split the work among more blocks."
    sectors = sum(one.sectors for space, one in found if space == "global")
    used = sum(min(one.bytes / 32, one.sectors) for space, one in found if space == "global")
    if bottleneck in (DRAM, L2, L1, LATENCY) and sectors > 3 * used:
        return f"Requests use {used / sectors:.0%} of each sector: give neighbouring lanes neighbouring elements."
    wavefronts, ideal = (
        sum(getattr(one, n) for space, one in found if space == "shared") for n in ("wavefronts", "ideal")
    )
    if bottleneck in (L1, LATENCY) and wavefronts > 1.3 * ideal:
        return f"Bank conflicts make shared accesses take {wavefronts / ideal:.1f}x as long: pad the rows."
    if bottleneck in (L1, ISSUE) and model.sample.code.in_memory:
        return "A local array is in memory, since an index into it is not a constant: unroll the loops over it."
    if bottleneck != LATENCY:
        return GENERAL[bottleneck]
    more = f", or {MORE_WARPS[model.limited_by]} so that more warps fit" if model.limited_by in MORE_WARPS else ""
    return f"Warps spend their time waiting: start several independent loads or sums before using any{more}."
