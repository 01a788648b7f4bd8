"""What attention is timed on, and against."""

from functools import partial
from typing import Any

from .base import AUTO, Benchmark, Case, Peer


def _sdpa(
    backend: str,
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    query_offset: int = 0,
    scale: float | None = None,
    layout: str | None = None,
) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    if query_offset:
        raise NotImplementedError("SDPA's fused kernels take no query offset")
    with sdpa_kernel(getattr(SDPBackend, backend)):
        grouped = q.shape[1] != k.shape[1]
        return scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=grouped)


def _eager(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    query_offset: int = 0,
    scale: float | None = None,
    layout: str | None = None,
) -> Any:
    import torch

    if q.shape[1] != k.shape[1]:
        k, v = (array.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for array in (k, v))
    scores = q @ k.transpose(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        hidden = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(query_offset + 1)
        scores = scores.masked_fill(hidden, -torch.inf)
    return torch.softmax(scores, dim=-1) @ v


PEERS = (
    Peer("sdpa_flash", "PyTorch SDPA, flash", partial(_sdpa, "FLASH_ATTENTION"), ("fp16", "bf16"), "sdpa"),
    Peer("sdpa_cudnn", "PyTorch SDPA, cuDNN", partial(_sdpa, "CUDNN_ATTENTION"), ("fp16", "bf16"), "sdpa"),
    Peer("sdpa", "PyTorch SDPA, memory-efficient", partial(_sdpa, "EFFICIENT_ATTENTION")),
    Peer("eager", "PyTorch eager", _eager),
)

FP32_LADDER = (
    "naive", "coalesced", "online_softmax", "shared_tiles", "register_tiles", "shared_reuse", "vectorized", "padded",
    "double_buffered",
)  # fmt: skip
FP16_LADDER = (
    "half_precision", "tensor_cores", "register_softmax", "async_pipeline", "masked", "resident_queries",
    "deferred_rescale", "tuned",
)  # fmt: skip
FLASH = ("sdpa_flash", "sdpa_cudnn")
CAUSAL: dict[str, Any] = {"causal": True}
MAIN = Case((16, 8, 1024, 64))
LONG = [Case((4, 32, 4096, 64)), Case((4, 16, 4096, 128))]
HOPPER_LADDER = ("tuned", "wgmma", "warp_specialized", "overlapped", "hopper")
PAPER_GRID = [(16384 // n, 2048 // d, n, d) for d in (64, 128) for n in (1024, 2048, 4096, 8192, 16384)]
WIDE_LADDER = ("wide_naive", "wide_warp", "wide_tiled", "wide_vectorized")
WIDE = Case((1, 1, 1024, 1024))
PERCEIVER_GRID = [Case((batch, 1, nq, 784, 768)) for batch in (1, 4, 8, 16, 32) for nq in (64, 128, 256, 512, 1024)]
FEW_TO_MANY_QUERIES = [Case((16, 8, nq, 1024, 256)) for nq in (1, 4, 8, 16, 32, 64, 256, 1024)]

# Calls of real models. Those with `layout` are stored as (batch, n, heads, d), and so is their result.
SDPA, MODEL = (*FLASH, "sdpa"), {"layout": "model"}
DECODE = [Case((batch, 32, 8, 1, n, 128)) for batch, n in ((1, 8192), (1, 65536), (32, 4096))]
LLAMA = Case((2, 32, 8, 4096, 4096, 128), CAUSAL | MODEL)
GPT2, VIT = Case((8, 12, 1024, 64), CAUSAL | MODEL), Case((64, 12, 197, 64), MODEL)
WIDE_FP32 = Case((8, 8, 1024, 128))
WINDOWS = [Case((1, 16, 16384, 128), options) for options in (CAUSAL, CAUSAL | {"window": 1024})]

BENCHMARKS = (
    Benchmark(
        "ladder",
        [MAIN],
        (*FP32_LADDER, "flash_v1", "masked_fp32", *FP16_LADDER, *HOPPER_LADDER[1:]),
        (*FLASH, "sdpa", "eager"),
    ),
    Benchmark(
        "length", [Case((4, 8, n, 64)) for n in (128, 256, 512, 1024, 2048, 4096)], FP32_LADDER, ("sdpa", "eager")
    ),
    Benchmark(
        "loop_order",
        [Case((1, h, 1024, 64)) for h in (1, 4, 16, 64, 128, 256, 512, 1024)],
        ("shared_tiles", "flash_v1"),
        (),
    ),
    Benchmark("waves", [Case((1, h, 256, 64)) for h in range(66, 661, 66)], ("shared_tiles", "flash_v1"), ()),
    Benchmark("occupancy", [Case((1, h, 256, 64)) for h in range(33, 430, 33)], ("register_tiles", "shared_reuse"), ()),
    Benchmark(
        "few_keys",
        [Case((16, 8, 2048, nk, 64)) for nk in (16, 32, 64, 128, 512)],
        ("double_buffered", "half_precision"),
        (),
    ),
    Benchmark("long", LONG, FP16_LADDER[1:], FLASH),
    Benchmark(
        "causal",
        [Case(MAIN.shape, CAUSAL), Case((4, 32, 4096, 64), CAUSAL)],
        ("masked", "masked_fp32", "resident_queries", "deferred_rescale", "tuned"),
        (*FLASH, "sdpa"),
    ),
    Benchmark("hopper", [MAIN, *LONG], HOPPER_LADDER, FLASH),
    Benchmark("hopper_causal", [Case(case.shape, CAUSAL) for case in (MAIN, *LONG)], HOPPER_LADDER, FLASH),
    Benchmark("grid", [Case(shape) for shape in PAPER_GRID], (AUTO,), FLASH, "fp16"),
    Benchmark("grid_causal", [Case(shape, CAUSAL) for shape in PAPER_GRID], (AUTO,), FLASH, "fp16"),
    Benchmark("tuned", [Case(shape, options) for options in ({}, CAUSAL) for shape in PAPER_GRID], ("tuned",), FLASH),
    Benchmark("ragged", [Case((4, 2048 // d, n, d)) for d in (64, 128) for n in (4000, 4096)], (AUTO,), FLASH, "fp16"),
    Benchmark("memory", [Case((1, 4, n, 64)) for n in (8192, 32768, 131072)], (AUTO,), FLASH, "fp16"),
    Benchmark(
        "unfused", [Case((1, 1, 4096, 1024))], ("unfused_naive", "unfused", "wide_vectorized"), ("eager", "sdpa")
    ),
    Benchmark(
        "head_dim",
        [Case((2, 8, 1024, d)) for d in (32, 64, 128, 256, 512, 1024)],
        ("unfused", AUTO, "wide_vectorized"),
        ("eager", "sdpa"),
        "fp32",
    ),
    Benchmark("crossover", FEW_TO_MANY_QUERIES, ("unfused", "wide_vectorized", AUTO), ("eager", "sdpa"), "fp32"),
    Benchmark("crossover_fp16", FEW_TO_MANY_QUERIES, ("unfused", "wide_tensor_cores", AUTO), ("eager", "sdpa"), "fp16"),
    Benchmark("wide", [WIDE], (*WIDE_LADDER, "unfused"), ("sdpa", "eager"), "fp32"),
    Benchmark("wide_fp16", [WIDE], ("wide_tensor_cores", "unfused"), ("sdpa", "eager"), "fp16"),
    Benchmark("cross_attention", PERCEIVER_GRID, (*WIDE_LADDER, AUTO), ("sdpa",), "fp32"),
    Benchmark("cross_unfused", [Case((16, 1, 64, 784, 768))], ("wide_vectorized", "unfused"), (), "fp32"),
    Benchmark("decode", DECODE, ("general", "split_keys_fp32", "split_keys", AUTO), SDPA, "fp16"),
    Benchmark("models", [LLAMA, GPT2, VIT], ("tuned", "general", AUTO), SDPA, "fp16"),
    Benchmark("models_bf16", [LLAMA], ("general", AUTO), SDPA, "bf16"),
    Benchmark("models_fp32", [WIDE_FP32], ("general_fp32", "tensor_cores_fp32", AUTO), ("sdpa",), "fp32"),
    Benchmark("window", WINDOWS, ("general", AUTO), (), "fp16"),
)
