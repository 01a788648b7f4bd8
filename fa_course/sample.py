"""Real inputs to attention. Random numbers give gentle scores; a trained model's are large and lopsided."""

import zipfile
import zlib
from typing import NamedTuple

import numpy as np

from .paths import data_dir


class Sample(NamedTuple):
    """Four heads of one layer of distilgpt2 reading a short text. Every array is float32 and (heads, n, d)."""

    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    output: np.ndarray  # PyTorch's attention when every query sees every key
    causal_output: np.ndarray  # and when a query sees only itself and earlier keys, as in the model
    tokens: tuple[str, ...]  # one for each row, with its leading space
    text: str

    def __repr__(self) -> str:
        return f"<Sample: q, k, v, output and causal_output of shape {self.q.shape}, from {self.text[:37]!r}...>"


def sample() -> Sample:
    """Load the real sample: 4 heads, 93 tokens, 64 dimensions. Each call gives fresh arrays, which you may change.

    Head 0 mostly looks at the last few tokens, head 1 at the token itself, head 2 at the first token, and head 3 at
    the token before.
    """
    path = data_dir() / "sample.npz"
    try:
        with path.open("rb") as file, np.load(file) as saved:
            q, k, v, output, causal_output, tokens, text = (saved[name] for name in Sample._fields)
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise OSError(f"The sample {path} is missing or damaged: install the course again to restore it.") from error
    return Sample(q, k, v, output, causal_output, tuple(tokens.tolist()), str(text))
