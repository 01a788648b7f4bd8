"""Lesson 26: cross-attention over a batch of samples of different lengths, in one launch."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(latents: np.ndarray, x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    outputs = []
    for sample, length in zip(x, lengths, strict=True):
        scores = latents @ sample[:length].T
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        outputs.append(weights / weights.sum(axis=1, keepdims=True) @ sample[:length])
    return np.stack(outputs)


def lengths_of(batch: int, nk: int) -> np.ndarray:
    """From a full sample down to one of a single row."""
    return np.linspace(nk, 1, batch).astype(np.int32)


def inputs(
    rng: np.random.Generator, batch: int, nq: int, nk: int, d: int, spread: float = 0.25, centre: float = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    latents = rng.standard_normal((nq, d), np.float32) * np.float32(spread)
    x = rng.standard_normal((batch, nk, d), np.float32)
    if centre:  # of the scores
        latents[:, 0], x[:, :, 0] = centre, 1
    return latents, x, rng.permutation(lengths_of(batch, nk))


def launch(batch: int, nq: int, nk: int, d: int) -> tuple[int, int]:
    return (batch * nq + 3) // 4, 128  # a warp for each latent of each sample


UNEVEN_BATCH = Task(
    name="uneven_batch",
    title="A batch of uneven samples",
    statement="""
        The `latents`, of shape `(nq, d)`, attend to each sample of `x`, of shape `(batch, nk, d)`. A sample's rows are
        both its keys and its values, and there is no scale. Only the first `lengths[sample]` rows are real, at least
        one, and the rest are padding. `d` is at most 32, so a lane has one column. Fill `out`, of shape
        `(batch, nq, d)`, in one launch in which each warp loads each real row of its sample once, and no padding.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(batch=4, nq=6, nk=16, d=32),
        dict(batch=3, nq=5, nk=7, d=19),
        dict(batch=1, nq=1, nk=1, d=1),
        dict(batch=range(5, 9), nq=3, nk=range(17, 25), d=32, spread=10),
        dict(batch=2, nq=1, nk=5, d=4, centre=-1e37),
    ],
    timed=dict(batch=64, nq=64, nk=784, d=32),
    budgets=[
        Budget(
            "loads of each real element of `x`, for each latent",
            lambda run: run.of("x").global_load_bytes / (4 * run.nq * run.d * lengths_of(run.batch, run.nk).sum()),
            at_most=1,
            blame="global_load_bytes",
            advice="Stop at the sample's own length, make one pass, and use each loaded element as key and as value.",
        ),
        Budget(
            "bytes for each load request of `x`",
            lambda run: run.of("x").global_load_bytes / max(run.of("x").global_load_requests, 1),
            at_least=128,
            blame="global_load_requests",
            advice="Give each lane one column, so that a row is one request.",
        ),
    ],
    skeleton="""
        import math

        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def uneven_batch(latents, x, lengths, out):
            batch, nq, d = out.shape
            warp, lane = divmod(cuda.grid(1), 32)
            ...  # find this warp's sample and latent; run an online softmax over the sample's real rows; store
    """,
    hints=[
        "Number the rows of the whole batch in order: `sample, row = divmod(warp, nq)`. Some warps may be spare.",
        "Loop over `range(lengths[sample])`. All the lanes of a warp have one sample, so `warp_sum` is safe inside.",
        "A lane with no column must still join in `warp_sum`. Give it a query and an element of `float32(0)`.",
    ],
    solution="""
        import math

        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def uneven_batch(latents, x, lengths, out):
            batch, nq, d = out.shape
            warp, lane = divmod(cuda.grid(1), 32)
            sample, row = divmod(warp, nq)
            if sample >= batch:
                return
            query = latents[row, lane] if lane < d else float32(0)
            row_max, row_sum, total = float32(-math.inf), float32(0), float32(0)
            for key in range(lengths[sample]):
                element = x[sample, key, lane] if lane < d else float32(0)
                score = warp_sum(query * element)
                new_max = max(row_max, score)
                rescale, weight = math.exp(row_max - new_max), math.exp(score - new_max)
                row_max, row_sum = new_max, row_sum * rescale + weight
                total = total * rescale + weight * element
            if lane < d:
                out[sample, row, lane] = total / row_sum
    """,
    explanation="""
        The kernel never asks how large the batch is, except in its guard: a sample is only more warps. Those of a short
        sample finish early and make room for others, so padding costs memory but no work.
    """,
    wrong=[
        Wrong("range(lengths[sample])", "range(x.shape[1])", "wrong"),
        Wrong("sample >= batch", "sample > batch", "out_of_bounds"),
        Wrong("total * rescale", "total", "wrong"),
        Wrong(
            "weight * element",
            "weight * x[sample, key, min(lane, d - 1)]",
            "loads of each real element of `x`, for each latent",
        ),
        Wrong("float32(-math.inf)", "float32(-1e30)", "nan"),
    ],
)
