"""`fa.attention` as a PyTorch operator, which autograd can differentiate and `torch.compile` can put in a graph.

Only calls that need one of those come here. Importing this file imports PyTorch.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fa_course.hardware.dtypes import DTYPES
from fa_course.kernels.step import BY_ID, Step
from fa_course.runtime import Spec

from . import attention_arguments, dispatch
from .attention import ATTENTION
from .attention_backward import ATTENTION_BACKWARD, head_size_problem
from .prepare import precision_of

OPTIONS = ("key_lengths", "attn_mask", "causal", "query_offset", "scale", "window", "softcap")
SCHEMA = (
    "Tensor? key_lengths, Tensor? attn_mask, bool causal, SymInt query_offset, float? scale, SymInt? window, "
    "float? softcap"
)
PRECISIONS = {getattr(torch, dtype.name): precision for precision, dtype in DTYPES.items()}
_steps: dict[str, Step] = {}  # an operator's arguments can be text, but no Step


def attention(q: Any, k: Any, v: Any, step: Any, out: Any, return_lse: bool, options: dict[str, Any]) -> Any:
    """`fa.attention` on tensors that PyTorch is following."""
    q, k, v = torch.as_tensor(q), torch.as_tensor(k), torch.as_tensor(v)
    arrays = {name: _tensor(options[name]) for name in OPTIONS[:2]}
    learning = needs_gradients(q, k, v, arrays["attn_mask"])
    if learning:
        q, k, v = _autocast(q, k, v, step)
    if not torch.compiler.is_compiling():
        if any(torch.autograd.forward_ad.unpack_dual(one).tangent is not None for one in (q, k, v)):
            raise NotImplementedError("fa.attention has no forward-mode derivative: use backward() or autograd.grad")
        if not learning:
            return dispatch.call(ATTENTION, (q, k, v), step, out, return_lse=return_lse, **options)
        scalars = {name: options[name] for name in OPTIONS[2:]}
        ATTENTION.validate(tuple(q.shape), tuple(k.shape), tuple(v.shape), return_lse=return_lse, **scalars)
    if learning and out is not None:
        raise ValueError("out is given, and autograd cannot follow a result that is written in place: leave out out")
    if learning and (problem := obstacle(q, v, arrays["attn_mask"], step)):
        raise ValueError(problem)
    key = None if step is None else _key_of(_handle(step))
    values = [arrays.get(name, options[name]) for name in OPTIONS]
    result, lse = forward(q, k, v, *values, key, bool(learning or return_lse))
    result = result if out is None else out.copy_(result)
    return (result, lse) if return_lse else result


def needs_gradients(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(one is not None and one.requires_grad for one in tensors)


def obstacle(q: Tensor, v: Tensor, attn_mask: Tensor | None, step: Any) -> str | None:
    """Why a call cannot be differentiated, or None."""
    if attn_mask is not None and attn_mask.requires_grad:
        return "attn_mask needs gradients, and the backward pass has none for a mask or a bias: detach it, or freeze it"
    problem = None if step is None else _step_problem(_handle(step))
    return problem or head_size_problem(q.shape[-1], v.shape[-1])


def _handle(step: Any) -> Any:
    """What stands for a step in the functions that `torch.compile` runs once. It tells one step from another."""
    return id(step) if isinstance(step, Step) else step


def _step_of(handle: Any) -> Step:
    return ATTENTION.step(BY_ID[handle] if isinstance(handle, int) and handle in BY_ID else handle)


@torch.compiler.assume_constant_result
def _step_problem(handle: Any) -> str | None:
    step, fix = _step_of(handle), "leave step out, or call it under torch.no_grad()"
    if step.reference is not None:
        return f"step {step.name!r} computes something else than attention, so its gradients are unknown: {fix}"
    return None if step.takes_option("lse") else f"step {step.name!r} gives no lse, which a backward pass needs: {fix}"


@torch.compiler.assume_constant_result
def _key_of(handle: Any) -> str:
    step = _step_of(handle)
    key = f"{step.name} {handle}" if step.own else step.name
    _steps[key] = step
    return key


@torch.compiler.assume_constant_result
def _takes(handle: Any, precision: str) -> bool:
    return precision in _step_of(handle).precisions


def _tensor(value: Any) -> Tensor | None:
    return None if value is None else torch.as_tensor(value)


def _autocast(q: Tensor, k: Tensor, v: Tensor, step: Any) -> list[Tensor]:
    """As for PyTorch's own attention: in autocast's type, unless a step was asked for that lacks it."""
    if torch.is_autocast_enabled(q.device.type):
        dtype = torch.get_autocast_dtype(q.device.type)
        if step is None or _takes(_handle(step), PRECISIONS[dtype]):
            return [one.to(dtype) if one.dtype in PRECISIONS else one for one in (q, k, v)]
    return [q, k, v]


def _step(key: str | None) -> Step | None:
    return None if key is None else _steps.get(key) or ATTENTION.step(key)


@torch.library.custom_op(
    "fa_course::attention",
    mutates_args=(),
    schema=f"(Tensor q, Tensor k, Tensor v, {SCHEMA}, str? step, bool return_lse) -> (Tensor, Tensor)",
)
def forward(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The result and `lse`, which is empty unless it is asked for."""
    *values, key, return_lse = rest
    options = dict(zip(OPTIONS, values, strict=True))
    result = dispatch.call(ATTENTION, (q, k, v), _step(key), None, return_lse=return_lse, **options)
    return result if return_lse else (result, q.new_empty(0, dtype=torch.float32))


@forward.register_fake
def _forward_shapes(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *_, key, return_lse = rest
    attention_arguments.check_shapes(tuple(q.shape), tuple(k.shape), tuple(v.shape))
    types = (np.dtype(str(one.dtype).removeprefix("torch.")) for one in (q, k, v))
    precision = precision_of(ATTENTION, _step(key), {n: Spec((), one) for n, one in zip("qkv", types, strict=True)})
    out = q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=getattr(torch, DTYPES[precision].name))
    return out, q.new_empty(q.shape[:-1] if return_lse else (0,), dtype=torch.float32)


@torch.library.custom_op(
    "fa_course::attention_backward",
    mutates_args=(),
    schema=f"(Tensor d_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor? d_lse, {SCHEMA})"
    " -> (Tensor, Tensor, Tensor)",
)
def backward(*arguments: Any) -> tuple[Tensor, ...]:
    options = dict(zip(("d_lse", *OPTIONS), arguments[6:], strict=True))
    step = "recomputed" if torch.are_deterministic_algorithms_enabled() else None  # the one with no atomics
    gradients = dispatch.call(ATTENTION_BACKWARD, arguments[:6], step, None, **options)
    return tuple(gradient.to(one.dtype) for gradient, one in zip(gradients, arguments[1:4], strict=True))


@backward.register_fake
def _backward_shapes(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(one.new_empty(one.shape) for one in arguments[1:4])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.scalars = inputs[5:-2]
    ctx.set_materialize_grads(False)  # an `lse` that nobody used has a gradient of None


def _differentiate(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    q, k, v, out, lse, key_lengths, attn_mask = ctx.saved_tensors
    if problem := obstacle(q, v, attn_mask, None):
        raise NotImplementedError(problem)
    d_out = torch.zeros_like(out) if d_out is None else d_out
    return *backward(d_out, q, k, v, out, lse, d_lse, key_lengths, attn_mask, *ctx.scalars), *[None] * (
        len(OPTIONS) + 2
    )


def _refuse_second_derivative(ctx: Any, *gradients: Tensor) -> None:
    raise NotImplementedError(
        "fa.attention has no second derivative: for one, use scaled_dot_product_attention with its math backend"
    )


forward.register_autograd(_differentiate, setup_context=_save)
backward.register_autograd(_refuse_second_derivative)
