"""The matmul ladder. Kernels take a as (batch, m, k), b as (batch, k, n) and out as (batch, m, n)."""

from fa_course import moved
from fa_course.kernels.step import Step, ladder

# fmt: off
STEPS = ladder(
    "matmul", 2,
    Step("naive", 10, "a thread per output"),
    Step("coalesced", 10, "lanes along a row of the output", "naive"),
    Step("tiled", 10, "tiles of a and b in shared memory", "coalesced"),
    Step("coarsened4", 10, "4 outputs a thread", "tiled"),
    Step("coarsened8", 10, "8 outputs a thread", "coarsened4", lesson_letter="a"),
    Step("register_tiles", 16, "a patch of outputs a thread; 16-byte moves", "coarsened8", {"vectors"}),
    Step("double_buffered", 16, "fetch the next tiles while multiplying these", "register_tiles", {"vectors"},
         ("fp32", "fp16", "bf16")),
    Step("tensor_cores", 18, "a warp multiplies 16 x 16 fragments", "double_buffered", {"vectors"}, ("fp16", "bf16"),
         "double_buffered", requires={"tensor_cores"}),
    Step("async_pipeline", 21, "tiles two turns ahead, fragments one step ahead", "tensor_cores",
         {"vectors", "async_copy"}, ("fp16",), "tensor_cores", requires={"tensor_cores"}),
    Step("wgmma", 31, "a warpgroup multiplies whole tiles from shared memory", "async_pipeline",
         {"tensor_copies", "wgmma"}, ("fp16",), "async_pipeline", requires={"hopper"}),
)
# fmt: on

__getattr__ = moved.attributes_of(__name__)
