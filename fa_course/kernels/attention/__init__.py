"""The attention ladder. Kernels take q as (heads, n_queries, d), and k and v as (heads, n_keys, d)."""

from fa_course import moved
from fa_course.kernels.step import Step, ladder

FP16, BOTH = ("fp16",), ("fp32", "fp16")
VECTORS, PIPELINED = {"vectors"}, {"vectors", "async_copy"}
WMMA, IN_REGISTERS = {"tensor_cores"}, {"tensor_cores", "fragment_layout"}
GROUPED, WIDE = {"grouped_heads"}, {"grouped_heads", "wide"}
HALVES, EVERY_PRECISION = ("fp16", "bf16"), ("fp32", "fp16", "bf16")
ANY_SHAPE = {"grouped_heads", "wide", "strides", "value_size"}
ON_HOPPER, HOPPER, STRIDED = {"tensor_copies", "wgmma"}, {"hopper"}, {"grouped_heads", "strides"}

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
    Step("vectorized", 13, "16-byte loads and stores", "shared_reuse", VECTORS),
    Step("padded", 14, "no bank conflicts", "vectorized", VECTORS),
    Step("double_buffered", 15, "fetch the next tile while computing this one", "padded", VECTORS),
    Step("half_precision", 17, "fp16 storage, fp32 sums", "double_buffered", VECTORS, FP16),
    Step("tensor_cores", 19, "both products on tensor cores", "half_precision", VECTORS, FP16, "half_precision",
         requires=WMMA),
    Step("register_softmax", 20, "scores never leave registers", "tensor_cores", VECTORS, FP16, "half_precision",
         requires=IN_REGISTERS),
    Step("async_pipeline", 21, "copies that overlap the work", "register_softmax", PIPELINED, FP16, "half_precision",
         requires=IN_REGISTERS),
    Step("masked", 22, "skip the hidden tiles", "async_pipeline", PIPELINED, FP16, "masked_fp32",
         requires=IN_REGISTERS, takes=GROUPED),
    Step("masked_fp32", 22, "causal masks and grouped heads in fp32", "double_buffered", PIPELINED, BOTH,
         takes=GROUPED),
    Step("resident_queries", 22, "Q stays in registers, and copies are spread out", "masked", PIPELINED, FP16,
         "masked_fp32", requires=IN_REGISTERS, takes=GROUPED, lesson_letter="a"),
    Step("deferred_rescale", 22, "keep the old maxima until they must move", "resident_queries", PIPELINED, FP16,
         "masked_fp32", requires=IN_REGISTERS, takes=GROUPED, lesson_letter="b"),
    Step("tuned", 23, "tiles searched for this GPU", "deferred_rescale", PIPELINED, FP16, "masked_fp32",
         requires=IN_REGISTERS, takes=GROUPED),
    Step("unfused_naive", 24, "four naive kernels", takes=WIDE),
    Step("unfused", 24, "four fast kernels", "unfused_naive", VECTORS, BOTH, takes=WIDE),
    Step("wide_naive", 25, "a thread per output element", takes=WIDE),
    Step("wide_warp", 25, "a warp per query row", "wide_naive", takes=WIDE),
    Step("wide_tiled", 25, "each load serves a tile of queries", "wide_warp", precisions=BOTH, takes=WIDE),
    Step("wide_vectorized", 25, "16-byte loads and stores", "wide_tiled", VECTORS, takes=WIDE),
    Step("wide_tensor_cores", 25, "products on tensor cores", "wide_vectorized", PIPELINED, FP16, "wide_tiled",
         requires=IN_REGISTERS, takes=WIDE),
    Step("wgmma", 32, "the copy engine, and a warpgroup's products", "tuned", ON_HOPPER, FP16, "tuned",
         requires=HOPPER, takes=STRIDED),
    Step("warp_specialized", 33, "a producer and two consumers", "wgmma", ON_HOPPER, FP16, "tuned",
         requires=HOPPER, takes=STRIDED),
    Step("overlapped", 34, "one tile's softmax beside another's product", "warp_specialized", ON_HOPPER, FP16, "tuned",
         requires=HOPPER, takes=STRIDED),
    Step("hopper", 35, "blocks that stay, with balanced jobs", "overlapped", ON_HOPPER, HALVES, "tuned",
         requires=HOPPER, takes=ANY_SHAPE),
    Step("general_fp32", 37, "any call, without tensor cores", "masked_fp32", PIPELINED, EVERY_PRECISION,
         takes=ANY_SHAPE),
    Step("general", 37, "strides, bfloat16 and every mask", "masked", PIPELINED, HALVES, "general_fp32",
         requires=IN_REGISTERS, takes=ANY_SHAPE),
    Step("tensor_cores_fp32", 36, "a float32 as three bfloat16", "general_fp32", VECTORS, ("fp32",), "general_fp32",
         requires=IN_REGISTERS, takes=ANY_SHAPE),
    Step("split_keys_fp32", 38, "split the keys, without tensor cores", "general_fp32", PIPELINED, EVERY_PRECISION,
         takes=ANY_SHAPE),
    Step("split_keys", 38, "a few queries: split the keys, and merge", "general", PIPELINED, HALVES, "split_keys_fp32",
         requires=IN_REGISTERS, takes=ANY_SHAPE),
)
# fmt: on

__getattr__ = moved.attributes_of(__name__)
