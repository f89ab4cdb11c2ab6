"""An arm is one way to decode. A run asks every question under each arm."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

USUAL_CUTOFF = 0.1  # for the control, when no arm has a cutoff
DEFAULT = ("floor", 0.8, 0.1)


class Arm(BaseModel, frozen=True):
    """Under `off`, the cutoff is applied as `min_p`: at temperature 1 the two keep the same tokens."""

    mode: str = "off"
    gamma: float = 0
    cutoff: float = 0
    sampled: bool = False
    fix: bool = False  # with `nolan_check: "fix"`
    cut: bool = False  # a control: each answer is cut to as many words as the first arm with `fix` delivered

    @property
    def is_control(self) -> bool:
        return self.mode == "off" and not self.fix

    @property
    def name(self) -> str:
        if self.fix or self.cut:
            return f"{self.unedited.name}, {'fix' if self.fix else 'cut'}"
        if not self.is_control:
            return f"{self.mode} {self.gamma:g} {'sampled' if self.sampled else 'greedy'}"
        return f"cutoff {self.cutoff:g} alone" if self.cutoff else "plain sampling" if self.sampled else "plain greedy"

    @property
    def unedited(self) -> "Arm":
        return self.model_copy(update={"fix": False, "cut": False})

    @property
    def label(self) -> str:
        """Its name for a reader who knows none of the settings."""
        if self.mode != "off":
            is_default = (self.mode, self.gamma, self.cutoff) == DEFAULT
            words = "NoLan (default)" if is_default else f"NoLan ({self.mode}, gamma {self.gamma:g})"
            words += ", sampled" * self.sampled
        elif self.cutoff:
            words = f"Sampling that skips unlikely words, without NoLan (cutoff {self.cutoff:g})"
        else:
            words = "Plain sampling" if self.sampled else "Plain decoding"
        return words + " with the object check" * self.fix + ", cut to the same length" * self.cut

    @property
    def flags(self) -> str:
        flags = f"--nolan-mode {self.mode} --nolan-gamma {self.gamma:g} --nolan-cutoff {self.cutoff:g}"
        return flags + " --nolan-check fix" * self.fix

    def fields(self, seed: int) -> dict[str, Any]:
        """It leaves nothing to the server's defaults: Qwen2-VL's, for one, would turn sampling into greedy."""
        fields = {"nolan_mode": self.mode, "temperature": int(self.sampled), "repetition_penalty": 1}
        if self.fix:
            fields |= {"nolan_check": "fix"}
        if self.mode != "off":
            fields |= {"gamma": self.gamma, "nolan_cutoff": self.cutoff}
        if self.sampled:
            fields |= {"seed": seed, "top_p": 1, "top_k": 0, "min_p": self.cutoff if self.is_control else 0}
        return fields


GREEDY, SAMPLING = Arm(), Arm(sampled=True)


def with_controls(settings: Sequence[Arm], decodings: Sequence[str]) -> list[Arm]:
    """The greedy arms, then the sampled ones, each after their controls."""
    settings = [arm for arm in settings if not arm.is_control]
    cutoffs = sorted({arm.cutoff for arm in settings} - {0}) or [USUAL_CUTOFF]
    arms = [GREEDY, *(settings if "greedy" in decodings else ()), SAMPLING]
    arms += [Arm(cutoff=cutoff, sampled=True) for cutoff in cutoffs]
    if "sampled" in decodings:
        arms += [arm.model_copy(update={"sampled": True}) for arm in settings]
    return list(dict.fromkeys(arms))


def with_fix(arms: Sequence[Arm]) -> list[Arm]:
    """Each NoLan arm again with `fix`, and the control for answers that are merely shorter."""
    fixed = [arm.model_copy(update={"fix": True}) for arm in arms if not arm.is_control]
    return [*arms, *fixed, *(plain(arm).model_copy(update={"cut": True}) for arm in fixed[:1])]


def plain(arm: Arm) -> Arm:
    return SAMPLING if arm.sampled else GREEDY


def controls(arm: Arm, arms: Sequence[Arm], captions: bool) -> list[Arm]:
    """What to compare an arm with. The first is plain decoding at its own temperature."""
    if arm == plain(arm):
        return []
    if arm.fix:
        return [plain(arm), arm.unedited, *(other for other in arms if other.cut and other.sampled == arm.sampled)]
    if arm.is_control or not arm.sampled:
        return [plain(arm)]
    alone = [other for other in arms if other.is_control and other.cutoff and arm.cutoff in (0, other.cutoff)]
    return [SAMPLING, *alone, *([] if captions else [GREEDY])]
