"""The decoding modes. A new mode is one entry in `MODES`: a prior, and the settings of the one rule."""

from dataclasses import dataclass

from nolan_vllm.method.priors import CONFUSED, NOISED, TEXT, PriorKind

DEFAULT_MODE = "floor"
MAX_GAMMA = 10.0
CHECKS = ("off", "flag", "fix")  # of an answer's objects, in any mode


@dataclass(frozen=True)
class Mode:
    gamma: float  # the default
    cutoff: float = 0.1  # the default
    prior: PriorKind = TEXT
    adaptive: bool = False  # alpha grows as the divergence shrinks
    gate: float = 2.0  # fuse only where the primary's top probability is under this
    # Above 0, this selects the cautious contrast of `rule.fuse`. There the prior gives each word at least this share
    # of its probability with the image.
    floor: float = 0.0
    fading: float = 0.0  # alpha grows as exp(fading * position) - 1, to offset an image that fades from the text


MODES = {
    "floor": Mode(gamma=0.8, adaptive=True, floor=0.25),  # ours
    "plus": Mode(gamma=0.8, adaptive=True),
    "base": Mode(gamma=1.0),
    "off": Mode(gamma=0.0),
    # The paper's baselines.
    "vcd": Mode(gamma=1.0, prior=NOISED),
    "vdd": Mode(gamma=1.0),
    "m3id": Mode(gamma=1.0, cutoff=0.0, gate=0.3, fading=0.02),
    "icd": Mode(gamma=1.0, prior=CONFUSED),
}
