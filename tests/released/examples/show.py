import numpy as np

import fa_course as fa

naive, coalesced = fa.step("attention", "naive"), fa.step("attention", "coalesced")
fa.show.source(naive, "dot")
fa.show.diff(coalesced)
fa.show.source(coalesced, folded=True)


q, k, v = np.random.default_rng(0).standard_normal((3, 32, 32), np.float32)
traces = {step.name: fa.trace_step(step, q, k[:4], v[:4]) for step in (naive, coalesced)}
fa.show.listing(traces["naive"])
fa.show.counters(traces, only=["global_load_sectors", "load_sectors_per_request"])
fa.show.sectors(traces, "q")
fa.show.owners(traces, "out", part=np.s_[0, :8, :16])


Matrix = fa.show.Matrix
fa.show.matrices(
    Matrix("Q", (16, 6), np.s_[4:8], rows="queries", columns="d"),
    "@",
    Matrix("Kᵀ", (6, 16), np.s_[:, 8:12], done=np.s_[:, :8], tile=(6, 4)),
    "=",
    Matrix("S", (16, 16), np.s_[4:8, 8:12], tile=(4, 4), note="never stored"),
    title="One tile of scores at a time",
)
fa.show.timeline(
    {"load": [("tile 0", 0, 2, "global")], "compute": [("wait", 0, 2, "idle"), ("tile 0", 2, 5)]},
    barriers=[2, 5],
    title="Computing waits for the load",
)
with fa.show.figure("The scores grow with n squared") as ax:
    n = np.arange(1024, 16385, 1024)
    ax.plot(n, 4 * n**2 / 2**20, color=fa.show.colour("scores"))
    ax.set(xlabel="n (tokens)", ylabel="memory (MiB)")
