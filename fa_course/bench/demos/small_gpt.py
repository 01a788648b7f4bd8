"""A small GPT that reads a text one character at a time, with any function as its attention. This imports PyTorch."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fa_course.paths import data_dir

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]  # causal, on (batch, heads, n, d)
BYTES = 256  # the vocabulary: any text is a row of bytes


class Sizes(NamedTuple):
    layers: int
    batch: int
    heads: int
    context: int
    head_dim: int


def story() -> str:
    """A short tale, written for the course."""
    return (data_dir() / "ferry.txt").read_text(encoding="utf-8")


class Block(nn.Module):
    def __init__(self, heads: int, width: int, attention: Attention) -> None:
        super().__init__()
        self.heads, self.attention = heads, attention
        self.to_qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.from_heads = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, n, width = x.shape
        q, k, v = (one.transpose(1, 2) for one in self.to_qkv(x).view(batch, n, 3, self.heads, -1).unbind(2))
        x = x + self.from_heads(self.attention(q, k, v).transpose(1, 2).reshape(batch, n, width))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, sizes: Sizes, attention: Attention) -> None:
        super().__init__()
        width = sizes.heads * sizes.head_dim
        self.characters, self.positions = nn.Embedding(BYTES, width), nn.Parameter(torch.randn(sizes.context, width))
        self.blocks = nn.Sequential(*(Block(sizes.heads, width, attention) for _ in range(sizes.layers)))
        self.to_logits = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, BYTES))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.to_logits(self.blocks(self.characters(tokens) + self.positions[: tokens.shape[1]]))


def training(
    attention: Attention, text: str, sizes: Sizes, device: str = "cpu", rate: float = 1e-3, bf16: bool = True
) -> Iterator[Tensor]:
    """Take a step of training each time that a loss is asked for. Every run has the same weights and batches."""
    data = torch.tensor(list(text.encode()), device=device)
    if len(data) <= sizes.context:
        raise ValueError(f"the text has {len(data)} bytes: give it more than the context, which is {sizes.context}")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = GPT(sizes, attention).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    passages, draws = data.unfold(0, sizes.context + 1, 1), torch.Generator(device).manual_seed(0)
    while True:
        batch = passages[torch.randint(len(passages), (sizes.batch,), generator=draws, device=device)]
        with torch.autocast(device, torch.bfloat16, enabled=bf16, cache_enabled=False):
            logits = model(batch[:, :-1])  # each character predicts the next
        loss = nn.functional.cross_entropy(logits.float().flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.detach()
