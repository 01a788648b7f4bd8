"""The rule in the top-level conftest.py for which cells' outputs are compared."""

import runpy
from pathlib import Path

cells_that_use = runpy.run_path(str(Path(__file__).parents[2] / "conftest.py"))["cells_that_use"]


def test_times_are_followed_through_variables_and_counters_are_still_compared():
    cells = {
        "import fa_course as fa\ntimes = {}": False,
        "q = make()\nresults = fa.benchmark('attention')": True,
        "fa.trace_step(step, q).global_load_sectors": False,
        "%matplotlib inline\nfor n in sizes:\n    times[n] = results.ms": True,
        "print(times)": True,
        "def measure(q):\n    return fa.benchmark(q)": True,
        "measure(q)": True,
        "results = fa.trace_step(step, q)": False,
        "results": False,
    }
    assert list(cells_that_use({"benchmark"}, cells)) == list(cells.values())
