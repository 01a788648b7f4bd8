"""What a family of Hugging Face models expects of its attention, which transformers does not check for a new one.

PyTorch's `sdpa` gets a boolean mask, or none where a flag says it all. Every model can take the masks of `eager`, which
are added to the scores and leave nothing implied. A layer that does its own attention and is given the first kind
adds `True` to its scores, or sees the future.
"""

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any

from fa_course.ops.dispatch import FallbackWarning

INTERFACE = "ALL_ATTENTION_FUNCTIONS"  # the table in which a layer looks its attention up
OWN_LAYER = re.compile(r"^class \w*Attention\w*\(", re.MULTILINE)
OWN_TABLE = re.compile(r"ATTENTION_CLASSES\[")  # a class for each of the stock names, and none for ours
ASKS_FOR_SDPA = re.compile(r'_attn_implementation == "sdpa"')  # and treats any other name as eager


def implies_causal(layer: Any) -> bool:
    """Whether a layer that passes no mask means the causal one. Under eager's rules, it means none."""
    config: Any = getattr(layer, "config", None)
    return takes_sdpa_masks(config.__class__) is not False and getattr(layer, "is_causal", True)


@cache
def takes_sdpa_masks(config_class: type) -> bool | None:
    """Whether all the models in the package of a configuration do, or None if it has no models."""
    from transformers import PreTrainedModel

    family = [model for model in _subclasses(PreTrainedModel) if _package(model) == _package(config_class)]
    if not family or not hasattr(config_class, "model_type"):
        return None
    return all(
        model._supports_sdpa and not has_own_attention(model) and not ASKS_FOR_SDPA.search(_source(model.__module__))
        for model in family
    )


def has_own_attention(model_class: type) -> bool:
    """Whether the model's file has attention layers that no registered function can reach."""
    source = _source(model_class.__module__)
    return bool(OWN_TABLE.search(source) or OWN_LAYER.search(source) and INTERFACE not in source)


@cache
def warn_of_own_attention(is_ours: Callable[[str], bool]) -> None:
    """From now on, such a model is built with eager attention, and says so. Else it would seem to run our kernels.

    Transformers has no hook for this, so its check of the name is wrapped, once. Other names pass through unchanged.
    """
    from transformers import PreTrainedModel

    stock = PreTrainedModel.get_correct_attn_implementation

    @wraps(stock)
    def checked(model: Any, requested_attention: str | None, *args: Any, **kwargs: Any) -> str:
        if requested_attention and is_ours(requested_attention) and has_own_attention(type(model)):
            warnings.warn(
                f"{type(model).__name__} computes attention in layers of its own, which never call transformers' "
                "attention interface. They run as stock, and not on fa_course's kernels.",
                FallbackWarning,
                stacklevel=2,
            )
            requested_attention = "eager"
        return stock(model, requested_attention, *args, **kwargs)

    PreTrainedModel.get_correct_attn_implementation = checked


def _subclasses(base: Any) -> Iterator[Any]:
    for child in base.__subclasses__():
        yield child
        yield from _subclasses(child)


def _package(cls: type) -> str:
    return cls.__module__.rpartition(".")[0]


@cache
def _source(module: str) -> str:
    try:
        return inspect.getsource(sys.modules[module])
    except (KeyError, OSError, TypeError):  # a notebook has no file
        return ""
