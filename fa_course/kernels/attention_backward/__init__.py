"""The ladder of attention's backward pass.

A plan is `plan(d_out, q, k, v, out, dq, dk, dv, device, lse=..., **options)`. Its arrays are (batch, heads, n, d) with
dense rows, `lse` is a contiguous (batch, heads, n_queries), and `scale` may have any sign. A step takes
`d_lse`, which is laid out as `lse` is, only if its plan names it.
"""

from fa_course.kernels.step import Step, ladder

ANY_SHAPE = {"grouped_heads", "strides", "value_size"}

# fmt: off
STEPS = ladder(
    "attention_backward", 2,
    Step("recomputed", 39, "weights recomputed from lse, in two passes", None, {"vectors", "async_copy"},
         ("fp32", "fp16", "bf16"), takes=ANY_SHAPE),
    Step("tensor_cores", 40, "five products on tensor cores, and atomics for dQ", "recomputed",
         {"vectors", "async_copy"}, ("fp16", "bf16"), "recomputed", requires={"tensor_cores", "fragment_layout"},
         takes=ANY_SHAPE),
    Step("hopper", 41, "the copy engine and wgmma; it adds up dQ too", "tensor_cores", {"tensor_copies", "wgmma"},
         ("fp16", "bf16"), "tensor_cores", requires={"hopper"}, takes=ANY_SHAPE),
)
# fmt: on
