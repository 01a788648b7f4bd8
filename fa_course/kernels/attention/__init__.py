"""The attention ladder. Kernels take q as (heads, n_queries, d), and k and v as (heads, n_keys, d)."""

from fa_course import moved
from fa_course.kernels.step import Step, ladder

FP16 = ("fp16",)
WMMA = {"vectors", "tensor_cores"}
IN_REGISTERS = WMMA | {"fragment_layout"}
PIPELINED = IN_REGISTERS | {"async_copy"}
WIDE = {"wide", "masks"}

# fmt: off
STEPS = ladder(
    "attention", 2,
    Step("naive", 3, "a thread per query row"),
    Step("coalesced", 4, "a warp per query row", "naive"),
    Step("online_softmax", 6, "one pass, with a running maximum and sum", "coalesced"),
    Step("shared_tiles", 8, "tiles of keys and values in shared memory", "online_softmax"),
    Step("flash_v1", 9, "keys outside, and a block per head", "shared_tiles"),
    Step("register_tiles", 11, "a patch of the scores and of the output per thread", "shared_tiles"),
    Step("shared_reuse", 12, "keys and values take turns in one buffer", "register_tiles"),
    Step("vectorized", 13, "16-byte loads and stores", "shared_reuse", {"vectors"}),
    Step("padded", 14, "no bank conflicts", "vectorized", {"vectors"}),
    Step("double_buffered", 15, "fetch the next tile while computing this one", "padded", {"vectors"}),
    Step("half_precision", 17, "fp16 storage, fp32 sums", "double_buffered", {"vectors"}, FP16),
    Step("tensor_cores", 19, "both products on tensor cores", "half_precision", WMMA, FP16, "half_precision"),
    Step("register_softmax", 20, "scores never leave registers", "tensor_cores", IN_REGISTERS, FP16, "half_precision"),
    Step("async_pipeline", 21, "copies that overlap the work", "register_softmax", PIPELINED, FP16, "half_precision"),
    Step("masked", 22, "skip the hidden tiles", "async_pipeline", PIPELINED | {"masks"}, FP16, "masked_fp32"),
    Step("masked_fp32", 22, "causal masks and grouped heads in fp32", "double_buffered",
         {"vectors", "async_copy", "masks"}, ("fp32", "fp16")),
    Step("tuned", 23, "tiles searched for this GPU", "masked", PIPELINED | {"masks"}, FP16, "masked_fp32"),
    Step("unfused_naive", 24, "four naive kernels", None, WIDE),
    Step("unfused", 24, "four fast kernels", "unfused_naive", WIDE | {"vectors"}, ("fp32", "fp16")),
    Step("wide_naive", 25, "a thread per output element", None, WIDE),
    Step("wide_warp", 25, "a warp per query row", "wide_naive", WIDE),
    Step("wide_tiled", 25, "each load serves a tile of queries", "wide_warp", WIDE, ("fp32", "fp16")),
    Step("wide_vectorized", 25, "16-byte loads and stores", "wide_tiled", WIDE | {"vectors"}),
    Step("wide_tensor_cores", 25, "products on tensor cores", "wide_vectorized", WIDE | PIPELINED, FP16, "wide_tiled"),
)
# fmt: on

__getattr__ = moved.attributes_of(__name__)
