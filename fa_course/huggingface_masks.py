"""From the masks of transformers, which are arrays, to what kernels do best with: a few numbers.

Any mask can be passed on as `attn_mask`, but then a kernel reads it all and skips no tile. So each mask that a model
asks for is described once, as it is made, and all its layers use the description.
"""

from typing import Any, NamedTuple

from fa_course import huggingface_families as families

ANY_STEP = "call fa.register_attention() with no step"
NOTE = "fa_course_options"  # an attribute of a mask, which any tensor made from that mask lacks


class Window(NamedTuple):
    """The mask of one sequence: query `i` sees the keys `j` with `start <= j < stop` and `j <= i + offset`."""

    start: int
    stop: int
    offset: int


def make_mask(*args: Any, config: Any = None, **kwargs: Any) -> Any:
    """What each model calls for its mask: sdpa's where that is known to be safe, since it is often None."""
    import torch
    from transformers.masking_utils import eager_mask, sdpa_mask

    make = sdpa_mask if families.takes_sdpa_masks(config.__class__) else eager_mask
    with torch.inference_mode(False):  # where a tensor counts the edits that are made to it
        mask = make(*args, config=config, **kwargs)
    if mask is not None:
        offset = kwargs.get("q_offset", 0) - kwargs.get("kv_offset", 0)
        visible = mask if mask.dtype == torch.bool else mask == 0
        setattr(mask, NOTE, (mask._version, describe(visible, offset, kwargs.get("local_size"))))
    return mask


def options_of(mask: Any) -> dict[str, Any]:
    """A layer's mask as options of `fa.attention`. It never waits for the GPU."""
    version, options = getattr(mask, NOTE, (None, None))
    return dict(options) if options is not None and version == mask._version else {"attn_mask": mask}


def describe(visible: Any, offset: Any, window: int | None) -> dict[str, Any]:
    """The cheapest options that mean the same as a boolean (batch, 1, nq, nk) mask.

    `offset` and `window` are guesses. Proving one waits for the GPU, so one new token, or a CUDA graph, goes without.
    """
    import torch

    i, j = (torch.arange(n, device=visible.device) for n in visible.shape[2:])
    seen = visible.any(dim=2, keepdim=True)  # by any query
    lengths = torch.where(seen, j + 1, 0).amax(dim=(1, 2, 3)).int()
    if len(i) > 1 and not (visible.is_cuda and torch.cuda.is_current_stream_capturing()):
        causal = {"causal": True, "query_offset": int(offset), "window": window}
        behind = i[:, None] + offset - j
        band = (behind >= 0) & (behind < window) if window else behind >= 0
        short = j < lengths[:, None, None, None]
        for options, rows, columns in (
            (causal, band, True),
            ({"key_lengths": lengths}, True, short),
            (causal | {"key_lengths": lengths}, band, short),
            (causal | {"key_lengths": lengths, "attn_mask": seen}, band, seen),
            ({"key_lengths": lengths, "attn_mask": seen}, True, seen),
        ):
            if (visible == (rows & columns)).all():
                return options
    return {"key_lengths": lengths, "attn_mask": visible.detach()}  # another tensor, so that the mask is in no cycle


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
            "its ends, so the chosen step cannot honour it. To generate from a padded batch, pad on the left "
            f'(padding_side="left"). For padding inside a sequence, packed sequences or a sliding window, {ANY_STEP}.'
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
                "The attention mask adds a bias to the scores, and the chosen step can only show a key or hide it: "
                f"pass a boolean mask, or {ANY_STEP}"
            )
        mask = mask == 0
    return mask.expand(-1, -1, nq, -1)
