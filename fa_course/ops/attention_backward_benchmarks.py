"""What the backward pass is timed on, and against. The peers are the operators that autograd calls for SDPA."""

from typing import Any

from .attention_benchmarks import CAUSAL, FLASH, MAIN, PAPER_GRID
from .base import Benchmark, Case, Peer


def _flash(
    d_out: Any, q: Any, k: Any, v: Any, out: Any, lse: Any, causal: bool = False, scale: float | None = None
) -> Any:
    import torch

    unused = q.new_empty(2, dtype=torch.uint64)  # the state of dropout's random numbers
    return torch.ops.aten._scaled_dot_product_flash_attention_backward(
        d_out, q, k, v, out, lse, None, None, q.shape[2], k.shape[2], 0.0, causal, unused, unused, scale=scale
    )


def _cudnn(
    d_out: Any, q: Any, k: Any, v: Any, out: Any, lse: Any, causal: bool = False, scale: float | None = None
) -> Any:
    import torch

    unused, lengths = q.new_empty((), dtype=torch.int64), (q.shape[2], k.shape[2])
    return torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
        d_out, q, k, v, out, lse[..., None], unused, unused, None, None, None, *lengths, 0.0, causal, scale=scale
    )


PEERS = (
    Peer("sdpa_flash", "PyTorch SDPA, flash, backward", _flash, ("fp16", "bf16")),
    Peer("sdpa_cudnn", "PyTorch SDPA, cuDNN, backward", _cudnn, ("fp16", "bf16")),
)
FAST = ("tensor_cores", "hopper")

BENCHMARKS = (
    Benchmark("ladder", [MAIN, Case(MAIN.shape, CAUSAL)], ("recomputed", *FAST), FLASH, "bf16"),
    Benchmark("grid", [Case(shape) for shape in PAPER_GRID], FAST, FLASH, "bf16"),
    Benchmark("grid_causal", [Case(shape, CAUSAL) for shape in PAPER_GRID], FAST, FLASH, "bf16"),
)
