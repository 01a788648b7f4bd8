"""Make data/sample.npz: real queries, keys and values from one layer of distilgpt2, and PyTorch's attention on them.

Needs the `torch` extra, and a network for the model's first download:  python tools/make_sample.py
"""

import io

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoModelForCausalLM, AutoTokenizer

from fa_course.paths import data_dir, write_atomically

MODEL = "distilbert/distilgpt2"
LAYER = 2
# Four heads that look at: the last few tokens, the token itself, the first token, and the token before.
HEADS = [3, 7, 10, 11]
TEXT = (
    "The baker opens her shop before dawn. She carries flour up from the cellar, one sack at a time, and the stairs "
    "take longer than the baking. So the baker builds a shelf beside the oven. Now she carries flour up from the "
    "cellar once, fills the shelf, and bakes forty loaves before she climbs the stairs again. The oven is no hotter "
    "and her hands are no faster, but the bread is ready an hour before the town wakes up."
)


def make_sample() -> dict[str, np.ndarray]:
    """Run the model on the text and keep what goes into the layer's attention."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    token_ids = tokenizer(TEXT, return_tensors="pt").input_ids
    attention = model.transformer.h[LAYER].attn

    seen = {}
    attention.c_attn.register_forward_hook(lambda module, inputs, output: seen.update(qkv=output[0]))
    attention.c_proj.register_forward_pre_hook(lambda module, inputs: seen.update(output=inputs[0][0]))
    with torch.no_grad():
        model(token_ids)

    n, heads = token_ids.shape[1], model.config.n_head
    q, k, v = seen["qkv"].view(n, 3, heads, -1).permute(1, 2, 0, 3)[:, HEADS].contiguous()
    causal_output = scaled_dot_product_attention(q, k, v, is_causal=True)
    # The model's own result proves that the projection was split into q, k, v and heads in the right order.
    torch.testing.assert_close(causal_output, seen["output"].view(n, heads, -1).transpose(0, 1)[HEADS])
    return {
        "q": q.numpy(),
        "k": k.numpy(),
        "v": v.numpy(),
        "output": scaled_dot_product_attention(q, k, v).numpy(),
        "causal_output": causal_output.numpy(),
        "tokens": np.array([tokenizer.decode([token]) for token in token_ids[0].tolist()]),
        "text": np.array(TEXT),
    }


def main() -> None:
    archive = io.BytesIO()
    np.savez_compressed(archive, **make_sample())
    write_atomically(data_dir() / "sample.npz", archive.getvalue())
    print(f"Wrote data/sample.npz ({archive.tell() // 1000} KB) with PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
