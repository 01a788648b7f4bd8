"""Results with made-up times, from a made-up GPU, to draw plots from."""

from fa_course import ops
from fa_course.bench.results.rows import Ceilings, Environment, Measurement, Results

RECORDED = Environment("Test GPU", "2020-01-02T03:04:05", recorded=True)
CEILINGS = Ceilings(2000.0, 50.0, 600.0, RECORDED)
SHAPE = (16, 8, 1024, 64)


def row(name, ms, shape=SHAPE, precision="fp32", options=None, ladder="attention", **fields):
    operation = ops.operation(ladder)
    case = ops.Case(shape, options or {})
    peer = next((peer for peer in operation.peers if peer.name == name), None)
    step = operation.steps.get(name)
    usual = {
        "kind": "peer" if peer else "step",
        "label": peer.label if peer else name,
        "rounds": (0.97 * ms, ms, 1.04 * ms) if ms else (),
        "flops": operation.flops(case),
        "bytes_moved": operation.bytes_moved(case, precision),
        "ceiling": "copy" if operation.unit == "GB/s" else "tensor" if precision == "fp16" else "fp32",
        "predecessor": step.predecessor if step else None,
        "environment": RECORDED,
        "ceilings": CEILINGS,
    }
    return Measurement(ladder, name, shape, precision, case.options, **usual | fields)


def results(*rows):
    return Results.of(rows)
