"""The race detector keeps a few accesses of each element. Here it is held to one that compares every pair."""

import itertools
import os

import numpy as np
import pytest
from numba import cuda, int32

from fa_course.emulator import KernelError, trace

READ, WRITE, ATOMIC, SYNCWARP, SYNCTHREADS = range(5)
THREADS, ELEMENTS = 64, 2
SEEDS = 25 * int(os.environ.get("FA_COURSE_SEEDS", "40"))


def interpreter(shared):
    @cuda.jit
    def kernel(steps, chosen, memory):
        if shared:
            memory = cuda.shared.array(ELEMENTS, int32)
            memory[:] = 0
            cuda.syncthreads()
        for i in range(len(steps)):
            what, element, value = steps[i]
            if what == SYNCTHREADS:
                cuda.syncthreads()
            elif what == SYNCWARP:
                cuda.syncwarp()
            elif chosen[i, cuda.grid(1)]:
                if what == READ:
                    value = memory[element]
                elif what == WRITE:
                    memory[element] = value
                else:
                    cuda.atomic.add(memory, element, value)

    return kernel


def program(seed):
    """Few threads and mostly one sort of access, so that a race is often hidden behind accesses that are fine."""
    rng = np.random.default_rng(seed)
    cast = rng.choice([0, 1, 2, 32, 33, 63, 64, 65, 96], rng.integers(2, 5), replace=False)
    cast = cast % THREADS if rng.random() < 0.5 else cast
    length = rng.integers(2, 9)
    whats = rng.choice(5, length, p=rng.dirichlet([1, 2, 1, 1, 1]))
    steps = np.stack([whats, rng.random(length) < 0.1, rng.random(length) < 0.4], axis=1).astype(np.int32)
    chosen = np.zeros((length, 2 * THREADS), bool)
    for row in chosen:
        row[rng.choice(cast, rng.integers(1, 4))] = True
    return steps, chosen


def has_race(steps, chosen, shared):
    accesses = [(i, t) for i, t in np.argwhere(chosen).tolist() if steps[i, 0] <= ATOMIC]
    for (i, a), (j, b) in itertools.combinations(accesses, 2):
        (first, here, one), (second, there, other) = steps[i], steps[j]
        same_block, between = a // THREADS == b // THREADS, steps[i:j, 0]
        if a == b or here != there or (shared and not same_block):
            continue
        if first == second and (first != WRITE or one == other):
            continue
        if not ((same_block and SYNCTHREADS in between) or (a // 32 == b // 32 and SYNCWARP in between)):
            return True
    return False


@pytest.mark.parametrize("shared", [False, True])
def test_it_agrees_with_brute_force(shared):
    launch, races = trace(interpreter(shared))[2, THREADS], 0
    for seed in range(SEEDS):
        steps, chosen = program(seed)
        try:
            launch(steps, chosen, np.zeros(ELEMENTS, np.int32))
            found = None
        except KernelError as error:
            found, races = error.kind, races + 1
        assert found == ("race" if has_race(steps, chosen, shared) else None), seed
    assert 0.25 < races / SEEDS < 0.75
