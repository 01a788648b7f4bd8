"""An experiment, not a ladder to climb: `async_pipeline` with each of its three hardware features on or off."""

from itertools import combinations

from fa_course import moved
from fa_course.kernels.step import Step, ladder

SWITCHES = ("vectors", "tensor_cores", "async_copy")


def _step(on: tuple[str, ...]) -> Step:
    plain = "+".join(switch for switch in on if switch != "tensor_cores") or "none"
    return Step(
        name="+".join(on) or "none",
        lesson=21,
        idea=f"fp16 attention with {', '.join(on).replace('_', ' ') or 'none of the three features'}",
        predecessor="none" if on else None,
        features=set(on),
        requires={"tensor_cores", "fragment_layout"} if "tensor_cores" in on else set(),
        precisions=("fp16",),
        fallback=plain if "tensor_cores" in on else None,
        file="switchable",
        settings=(("on", on),),
    )


STEPS = ladder("ablation", 2, *(_step(on) for count in range(4) for on in combinations(SWITCHES, count)))

__getattr__ = moved.attributes_of(__name__)
