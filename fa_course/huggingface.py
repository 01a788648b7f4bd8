"""`fa.attention` as the attention of a Hugging Face model. PyTorch and transformers are imported on first use.

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation=fa.register_attention())

A layer is one call, which reads q, k and v where they lie and writes the layout that the model wants.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from fa_course import huggingface_families as families
from fa_course import huggingface_masks as masks
from fa_course import huggingface_repeats as repeats
from fa_course.huggingface_masks import Window, read_mask
from fa_course.kernels.step import Step
from fa_course.ops.attention import ATTENTION, attention
from fa_course.runtime.interop import is_followed

NAME = "fa_course"  # transformers would take a name with "flash" in it for a version of the flash-attn package
USE_STOCK = 'use attn_implementation="eager"'
# Arguments with which a model asks for more than softmax(q @ k.T * scale) @ v.
EXTRAS = {
    "s_aux": "adds learned sinks to its softmax",
    "sinks": "adds learned sinks to its softmax",
    "head_mask": "was given a head mask",
    "indices": "chooses the keys that each query sees",
    "block_indices": "chooses the keys that each query sees",
}
# Models hand their own arguments down to every layer. These are known to leave attention as it is, or to be in the mask
# already. Any other is an error, unless it is None.
HARMLESS = frozenset(
    """
    cache cache_position past_key_values use_cache position_ids position_embeddings seq_idx deterministic
    sliding_window cu_seq_lens_q cu_seq_lens_k max_length_q max_length_k
    output_attentions output_hidden_states output_router_logits return_dict logits_to_keep
    labels shift_labels num_items_in_batch ignore_index return_loss
    input_ids inputs_embeds token_type_ids mm_token_type_ids special_tokens_mask offset_mapping length
    encoder_hidden_states encoder_attention_mask decoder_input_ids decoder_attention_mask
    pixel_values image_sizes image_grid_thw video_grid_thw interpolate_pos_encoding
    """.split()
)

_names: dict[Step | None, str] = {None: NAME}  # numbered, since a step's own name may have "flash" in it


def register_attention(step: str | Step | None = None) -> str:
    """Make `fa.attention` known to transformers, and return the name to pass as `attn_implementation`.

    It serves float32, float16 and bfloat16 models: with or without a KV cache, with grouped heads, any mask, position
    biases and capped scores. It trains too, but not with dropout. With `step`, every call runs that step. Each step
    gets a name of its own, so an edited one reaches a loaded model through `model.set_attn_implementation(name)`.
    """
    try:
        import torch
        from transformers import AttentionInterface, AttentionMaskInterface
    except ImportError as error:
        raise ImportError(f"This needs PyTorch and transformers 5 ({error}): run `fa-course install torch`") from error

    name = _names.setdefault(_checked(step), f"{NAME}_{len(_names)}")
    uncompiled = torch.compiler.disable  # torch.compile cannot look inside
    AttentionInterface.register(name, uncompiled(partial(attention_forward, course_step=step)))
    AttentionMaskInterface.register(name, uncompiled(masks.make_mask))  # else even a padded batch gets no mask
    families.warn_of_own_attention(_is_ours)
    return name


def attention_forward(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    course_step: str | Step | None = None,
    softcap: float | None = None,
    position_bias: Any = None,
    **more: Any,
) -> tuple[Any, None]:
    """What each layer calls. It takes (batch, heads, n, d), and returns (batch, n, heads, d) and no weights."""
    _refuse_extras(module, value, attention_mask, dropout, more)
    step = _checked(course_step)
    causal = attention_mask is None and (families.implies_causal(module) if is_causal is None else is_causal)
    q, k, v = query, key, value
    if not q.dtype == k.dtype == v.dtype:  # under autocast, RoPE leaves q and k in float32
        q, k = q.to(v.dtype), k.to(v.dtype)
    if causal and 1 < q.shape[2] < k.shape[2]:  # keys beyond a prompt are the empty places of a static cache
        k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]

    if step is None or step.takes_option("attn_mask"):
        run = partial(
            _in_one_call, q, k, v, attention_mask, position_bias, causal, step, scale=scaling, softcap=softcap
        )
    elif softcap is None and position_bias is None:
        run = partial(_by_windows, q, k, v, attention_mask, causal, step, scaling)
    else:
        raise ValueError(f"The model caps or biases its scores, which step {step.name!r} cannot: {masks.ANY_STEP}")
    learning = [one for one in (q, k, v, position_bias, attention_mask) if one is not None and one.requires_grad]
    if learning:
        from fa_course.ops import autograd

        added = [one for one in (position_bias, attention_mask) if one is not None and one.requires_grad]
        if problem := autograd.obstacle(q, v, added[0] if added else None, step):
            return _forward_only().apply(run, problem, *learning), None
    return run(), None


def _in_one_call(q: Any, k: Any, v: Any, mask: Any, bias: Any, causal: bool, step: Step | None, **options: Any) -> Any:
    (batch, heads, nq, _), nk = q.shape, k.shape[2]
    if mask is not None:
        options |= masks.options_of(mask)
        if "key_lengths" in options and len(mask) != batch:
            options["key_lengths"] = options["key_lengths"].expand(batch)
    elif causal and (nq > 1 or step is not None):  # a step that was asked for may have a window of its own
        options |= {"causal": True, "query_offset": 0 if nq > 1 else nk - 1}
    if bias is not None:
        bias, other = bias[..., :nk], options.get("attn_mask")
        if other is not None:
            bias = bias + other if other.is_floating_point() else bias.where(other, -float("inf"))
        options["attn_mask"] = bias
    if step is not None or is_followed(q, k, v):  # a step has its own precision, and autograd cannot follow `out`
        return attention(q, k, v, step=step, **options).to(v.dtype).transpose(1, 2).contiguous()
    kind = None
    if mask is None and bias is None and q.is_cuda and v.numel() and q.numel():
        kind = repeats.kind_of(q, k, v, *options.values())
        if repeat := repeats.known.get(kind):
            return repeat(q, k, v)
    out = v.new_empty(batch, nq, heads, v.shape[3])
    attention(q, k, v, out=out.transpose(1, 2), **options)
    if kind:
        repeats.remember(kind, q, k, v, out, options)
    return out


def _by_windows(q: Any, k: Any, v: Any, mask: Any, causal: bool, step: Step, scale: float | None) -> Any:
    """For a step that takes no `attn_mask`, as those of the lessons up to 25 do not."""
    nq, nk = q.shape[2], k.shape[2]
    windows = [Window(0, nk, 0 if causal and nq > 1 else nk)] if mask is None else read_mask(mask, len(q), nq, nk)
    return attend(q, k, v, windows, scale, step).to(v.dtype).transpose(1, 2).contiguous()


def attend(q: Any, k: Any, v: Any, windows: list[Window], scale: float | None, step: str | Step | None = None) -> Any:
    """One call for a batch whose sequences all have the same window, or else one call for each sequence."""
    if len(set(windows)) > 1:
        import torch

        sequences = zip(q.split(1), k.split(1), v.split(1), windows, strict=True)
        return torch.cat([attend(q1, k1, v1, [window], scale, step) for q1, k1, v1, window in sequences])
    start, stop, offset = windows[0]
    if stop - start < k.shape[2]:
        k, v = k[:, :, start:stop], v[:, :, start:stop]
    # A step that was asked for is told where the newest token stands: it may have a window of its own.
    placed = q.shape[2] == 1 and step is not None and _checked(step).takes_option("query_offset")
    if offset >= stop - 1 and not placed:  # even the first query sees every key
        return attention(q, k, v, scale=scale, step=step)
    return attention(q, k, v, causal=True, query_offset=min(offset, stop - 1) - start, scale=scale, step=step)


def _checked(step: Any) -> Any:
    """The `Step` that a caller means, if any."""
    if step is None or isinstance(step, Step) and step.ladder == ATTENTION.name:
        return step
    if isinstance(step, Step):
        raise ValueError(f"step {step.name!r} is a step of {step.ladder}: pass a step of attention")
    return ATTENTION.step(step)


def _is_ours(name: str) -> bool:
    return name in _names.values()


def _refuse_extras(module: Any, value: Any, mask: Any, dropout: float, more: dict[str, Any]) -> None:
    if dropout:
        raise ValueError(f"The model asks for dropout of {dropout}, and fa_course has none: call model.eval() first")
    if str(value.dtype) not in ("torch.float32", "torch.float16", "torch.bfloat16"):
        raise TypeError(f"The model runs in {value.dtype}: load it with dtype=torch.float32, float16 or bfloat16")
    if more.get("output_attentions"):
        raise ValueError(f"output_attentions asks for the weights, which a fused kernel never stores: {USE_STOCK}")
    given = {name: argument for name, argument in more.items() if argument is not None}
    asked = {name: EXTRAS.get(name, "passes an unknown argument") for name in given if name not in HARMLESS}
    if mask is None and 0 < given.get("sliding_window", 0) < value.shape[2]:
        asked["sliding_window"] = "has a sliding window that is in no mask"
    if mask is None and len(given.get("cu_seq_lens_k", ())) > value.shape[0] + 1:
        asked["cu_seq_lens_k"] = "packs several sequences into one"
    if asked:
        what = " and ".join(f"{words} ({name})" for name, words in asked.items())
        raise ValueError(f"The model's {type(module).__name__} {what}, which fa_course cannot honour: {USE_STOCK}")


@cache
def _forward_only() -> Any:
    """Runs a call that cannot be differentiated. To detach instead would silently give wrong gradients."""
    import torch

    class ForwardOnly(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, run: Callable[[], Any], problem: str, *inputs: Any) -> Any:
            context.problem = problem
            return run()

        @staticmethod
        def backward(context: Any, gradient: Any) -> Any:
            raise NotImplementedError(
                f'{context.problem}. To train this model as it is, use attn_implementation="sdpa"'
            )

    return ForwardOnly
