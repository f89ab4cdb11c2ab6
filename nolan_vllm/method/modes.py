"""The decoding modes. A new mode is one entry in `MODES`: a prior, and the settings of the one rule."""

from dataclasses import dataclass

from nolan_vllm.method.priors import CONFUSED, NOISED, TEXT, PriorKind

DEFAULT_MODE = "floor"
MAX_GAMMA = 10.0


@dataclass(frozen=True)
class Mode:
    gamma: float  # the default
    cutoff: float = 0.1  # the default
    prior: PriorKind = TEXT
    adaptive: bool = False  # alpha grows as the divergence shrinks
    gate: float = 2.0  # fuse only where the primary's top probability is under this
    # For the answer's first token alone, the prior gives every token at least this probability. That leaves a short
    # range of contrasts, so gamma is doubled there.
    first_floor: float = 0.0
    fading: float = 0.0  # alpha grows as exp(fading * position) - 1, to offset an image that fades from the text


MODES = {
    # Ours: the first token picks the answer's form, so there a token gains nothing from being rare to the prior.
    "floor": Mode(gamma=0.8, adaptive=True, first_floor=0.3),
    "plus": Mode(gamma=0.8, adaptive=True),
    "base": Mode(gamma=1.0),
    "off": Mode(gamma=0.0),
    # The paper's baselines.
    "vcd": Mode(gamma=1.0, prior=NOISED),
    "vdd": Mode(gamma=1.0),
    "m3id": Mode(gamma=1.0, cutoff=0.0, gate=0.3, fading=0.02),
    "icd": Mode(gamma=1.0, prior=CONFUSED),
}
