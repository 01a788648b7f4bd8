"""How many registers a thread needs: the most values that are alive at once."""

import numpy as np

from .code.graph import Loop, Node

PRODUCTS = ("mma", "product")  # their parts are counted, one by one
SPARE = 12  # for addresses and the insides of library functions
STEPS, SQUEEZE = (32, 64, 128, 168), 1.25  # above each, fewer warps fit, and the compiler works to stay under it


def registers(body: Loop) -> int:
    order: list[Node] = []
    ends: dict[Loop, int] = {}

    def walk(loop: Loop) -> None:
        for item in loop.items:
            walk(item) if isinstance(item, Loop) else order.append(item)
        ends[loop] = len(order)

    walk(body)
    born = {node: position for position, node in enumerate(order)}
    last = dict(born)
    for position, node in enumerate(order):
        for source in node.inputs if node.op != "part" else ():
            # A value from outside a loop is needed on every turn, and one that comes round is needed to the turn's end.
            outer = next((loop for loop in node.loops if loop not in source.loops), None)
            if node.op == "carried":
                until = position if born[source] < position else ends[node.loops[-1]]
            else:
                until = ends[outer] if outer else position
            while source.op == "part" and source.inputs and source.inputs[0].op not in PRODUCTS:
                if source.inputs[0].op == "load" and source.inputs[0].words > 1:
                    source = source.inputs[0]
                    break
                last[source] = born[source]
                source = source.inputs[0]
            last[source] = max(last[source], until)
    change = np.zeros(len(order) + 2)
    for node, until in last.items():
        words = 1 if node.op == "part" else 0 if node.op in PRODUCTS else node.words
        if node.op == "integer":  # the compiler works many indices out again, or keeps one copy for the warp
            words /= 2
        change[born[node]] += words
        change[until] -= words
    wanted = int(change.cumsum().max()) + SPARE
    return next((step for step in STEPS if step < wanted <= SQUEEZE * step), wanted)
