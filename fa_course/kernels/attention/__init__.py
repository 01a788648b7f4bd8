"""The attention ladder. Kernels take q as (heads, n_queries, d), and k and v as (heads, n_keys, d)."""

from fa_course.kernels.step import Step, ladder

FP16 = ("fp16",)
WMMA = {"vectors", "tensor_cores"}
IN_REGISTERS = WMMA | {"fragment_layout"}
PIPELINED = IN_REGISTERS | {"async_copy"}

# fmt: off
STEPS = ladder(
    "attention", 2,
    Step("naive", 3, "a thread per query row"),
    Step("coalesced", 4, "a warp per query row", "naive"),
)
# fmt: on
