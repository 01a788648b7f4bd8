"""Joins the sample to the code: how often each instruction runs in a block, and what its accesses cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from .code.graph import Scope
from .sampling.accesses import Accesses, Key
from .sampling.blocks import Block

SUMMED = [entry.name for entry in fields(Accesses) if not entry.name.startswith("by_")]


def typical(blocks: Sequence[Block]) -> Block:
    """The mean of all the blocks of a launch."""
    total = sum(block.stands_for for block in blocks)
    accesses: dict[tuple[Key, str], Accesses] = defaultdict(Accesses)
    for block in blocks:
        for key, found in block.accesses.items():
            for name in SUMMED:
                share = getattr(found, name) * (block.stands_for / total)
                setattr(accesses[key], name, getattr(accesses[key], name) + share)
    tallies = np.average([block.tallies for block in blocks], 0, [block.stands_for for block in blocks])
    return Block(-1, tallies, dict(accesses), total)


def frequencies(scopes: Sequence[Scope], block: Block, warps: int) -> dict[Scope, tuple[float, float]]:
    """How often a block runs each scope, and in how many warps altogether.

    Inlining and unrolling make several scopes of one tally. They share its count as their parents do.
    """
    copies: dict[int | None, list[Scope]] = defaultdict(list)
    for scope in scopes:
        copies[scope.tally].append(scope)
    found: dict[Scope, tuple[float, float]] = {scopes[0]: (1, warps)}
    pending: set[int] = set()

    def inherited(scope: Scope) -> tuple[float, float]:
        assert scope.parent is not None
        runs, in_warps = settle(scope.parent)
        return runs * scope.times, in_warps * scope.times

    def settle(scope: Scope) -> tuple[float, float]:
        if scope in found:
            return found[scope]
        if scope.tally is None:
            found[scope] = inherited(scope)
            return found[scope]
        if scope.tally in pending:  # a copy that lies behind another, as the turns of an unrolled search do
            return inherited(scope)
        pending.add(scope.tally)
        shares = np.array([inherited(copy) for copy in copies[scope.tally]])
        shares = shares / np.maximum(shares.sum(0), 1e-30) * block.tallies[scope.tally]
        found.update(zip(copies[scope.tally], map(tuple, shares.tolist()), strict=True))
        return found[scope]

    for scope in scopes:
        settle(scope)
    return found


def hottest(blocks: Sequence[Block], keys: Sequence[tuple[Key, str]], table: str) -> float:
    """The most updates that atomics make in one place. One that all the sampled blocks update, all blocks do."""
    tables = []
    for block in blocks:
        updates: dict[int, float] = defaultdict(float)
        for key in keys:
            for place, count in getattr(block.accesses.get(key, Accesses()), table).items():
                updates[place] += count
        if updates:
            tables.append((block.stands_for, updates))
    common = set.intersection(*(set(updates) for _, updates in tables)) if tables else ()
    shared = (sum(blocks * updates[place] for blocks, updates in tables) for place in common)
    return max([0.0, *shared, *(max(updates.values()) for _, updates in tables)])
