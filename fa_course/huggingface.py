"""`fa.attention` as the attention of a Hugging Face model. PyTorch and transformers are imported on first use.

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation=fa.register_attention())

Kernels take a mask as two numbers, `causal` and `query_offset`, and transformers gives it as an array. Most of the work
here is to find the numbers that describe the array, and to refuse an array that no numbers describe.
"""

from functools import cache, partial
from typing import Any, NamedTuple

from fa_course import huggingface_families as families
from fa_course.kernels.step import Step
from fa_course.ops.attention import ATTENTION, attention

NAME = "fa_course"  # transformers would take a name with "flash" in it for a version of the flash-attn package
USE_STOCK = 'use attn_implementation="eager"'
# Arguments with which a model asks for more than softmax(q @ k.T * scale) @ v.
EXTRAS = {
    "softcap": "caps its scores",
    "position_bias": "adds a position bias to its scores",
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


class Window(NamedTuple):
    """The mask of one sequence: query `i` sees the keys `j` with `start <= j < stop` and `j <= i + offset`."""

    start: int
    stop: int
    offset: int


def register_attention(step: str | Step | None = None) -> str:
    """Make `fa.attention` known to transformers, and return the name to pass as `attn_implementation`.

    It serves float32 and float16 models, forward only: with or without a KV cache, with grouped heads, and with padding
    at either end. Dropout, other masks and `backward()` are errors. With `step`, every call runs that step. Each step
    gets a name of its own, so an edited one reaches a loaded model through `model.set_attn_implementation(name)`.
    """
    try:
        import torch
        from transformers import AttentionInterface, AttentionMaskInterface
    except ImportError as error:
        raise ImportError(f'This needs PyTorch and transformers 5 ({error}): pip install ".[torch]"') from error

    name = _names.setdefault(_checked(step), f"{NAME}_{len(_names)}")
    uncompiled = torch.compiler.disable  # torch.compile cannot look inside
    AttentionInterface.register(name, uncompiled(partial(attention_forward, course_step=step)))
    AttentionMaskInterface.register(name, uncompiled(families.make_mask))  # else even a padded batch gets no mask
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
    **more: Any,
) -> tuple[Any, None]:
    """What each layer calls. It takes (batch, heads, n, d), and returns (batch, n, heads, d) and no weights."""
    _refuse_extras(module, value, attention_mask, dropout, more)
    nq, nk = query.shape[2], key.shape[2]
    causal = families.implies_causal(module) if is_causal is None else is_causal
    if attention_mask is not None:
        windows = read_mask(attention_mask, query.shape[0], nq, nk)
    elif causal and nq > 1:  # a prompt. Keys beyond it are the empty places of a static cache.
        windows = [Window(0, min(nq, nk), 0)]
    else:  # an encoder, or the newest token, which sees the whole cache
        windows = [Window(0, nk, nk)]

    q, k, v = query.to(value.dtype), key.to(value.dtype), value  # under autocast, RoPE leaves q and k in float32
    needs_gradients = q.requires_grad or k.requires_grad or v.requires_grad
    out = (_forward_only().apply if needs_gradients else attend)(q, k, v, windows, scaling, course_step)
    return out.to(value.dtype).transpose(1, 2).contiguous(), None


def attend(q: Any, k: Any, v: Any, windows: list[Window], scale: float | None, step: str | Step | None = None) -> Any:
    """One call for a batch whose sequences all have the same window, or else one call for each sequence."""
    if len(set(windows)) > 1:
        import torch

        sequences = zip(q.split(1), k.split(1), v.split(1), windows, strict=True)
        return torch.cat([attend(q1, k1, v1, [window], scale, step) for q1, k1, v1, window in sequences])
    start, stop, offset = windows[0]
    if stop - start < k.shape[2]:
        k, v = k[:, :, start:stop], v[:, :, start:stop]
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    # A step that was asked for is told where the newest token stands: it may have a window of its own.
    placed = q.shape[2] == 1 and step is not None and _checked(step).takes_option("query_offset")
    if offset >= stop - 1 and not placed:  # even the first query sees every key
        return attention(q, k, v, scale=scale, step=step)
    return attention(q, k, v, causal=True, query_offset=min(offset, stop - 1) - start, scale=scale, step=step)


def read_mask(mask: Any, batch: int, nq: int, nk: int) -> list[Window]:
    """Guess each sequence's window from its mask, then rebuild the mask from the guess to prove it."""
    import torch

    visible = _visible(mask, batch, nq, nk)
    i, j = torch.arange(nq, device=mask.device)[:, None], torch.arange(nk, device=mask.device)
    seen = visible.any(dim=2, keepdim=True)  # by any query
    start = torch.where(seen, j, nk).amin(dim=(1, 2, 3), keepdim=True)
    stop = torch.maximum(torch.where(seen, j + 1, 0).amax(dim=(1, 2, 3), keepdim=True), start)
    count = visible.sum(dim=3, keepdim=True)
    offset = torch.where(count > 0, start + count - 1 - i, -nq).amax(dim=(1, 2, 3), keepdim=True)

    wrong = (visible != ((start <= j) & (j < stop) & (j <= i + offset))).flatten(1).any(dim=1)
    if wrong.any():
        raise ValueError(
            f"The attention mask of sequence {wrong.tolist().index(True)} is more than a causal mask with padding at "
            "its ends, so fa_course cannot honour it. To generate from a padded batch, pad on the left "
            f'(padding_side="left"). For padding inside a sequence, packed sequences or a sliding window, {USE_STOCK}.'
        )
    return [Window(*numbers) for numbers in torch.cat([start, stop, offset], dim=1).flatten(1).tolist()]


def _visible(mask: Any, batch: int, nq: int, nk: int) -> Any:
    """A mask as booleans. One of floats is added to the scores: 0 shows a key, and the lowest float hides it."""
    import torch

    shape = tuple(mask.shape)
    if len(shape) != 4 or shape[0] not in (1, batch) or shape[2] not in (1, nq) or shape[3] != nk:
        raise ValueError(f"The attention mask has shape {shape}: pass one of shape {(batch, 1, nq, nk)}")
    if mask.dtype != torch.bool:
        if not mask.is_floating_point() or not ((mask == 0) | (mask <= torch.finfo(mask.dtype).min)).all():
            raise ValueError(
                "The attention mask adds a bias to the scores, and fa_course can only show a key or hide it: pass a "
                f"boolean mask, or {USE_STOCK}"
            )
        mask = mask == 0
    return mask.expand(-1, -1, nq, -1)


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
    if str(value.dtype) not in ("torch.float32", "torch.float16"):
        raise TypeError(f"The model runs in {value.dtype}: load it with dtype=torch.float32 or dtype=torch.float16")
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
    """`attend` for a model outside `torch.no_grad()`. To detach instead would silently give wrong gradients."""
    import torch

    class ForwardOnly(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *arguments: Any) -> Any:
            return attend(*arguments)

        @staticmethod
        def backward(context: Any, gradient: Any) -> Any:
            raise NotImplementedError('fa_course has no backward pass: to train, use attn_implementation="sdpa"')

    return ForwardOnly
