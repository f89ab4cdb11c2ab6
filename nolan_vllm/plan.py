"""One request in a front end, from its fields to its report. The server and the offline API both use it."""

from collections import defaultdict
from typing import Any

from msgspec.structs import replace
from vllm import RequestOutput, SamplingParams
from vllm.renderers import TokenizeParams
from vllm.tokenizers import TokenizerLike

from nolan_vllm import prior
from nolan_vllm.decoding import OFF, Decoding, Fields, Refusal
from nolan_vllm.figures import Figures, take_figures
from nolan_vllm.modes import MODES
from nolan_vllm.noise import pixel_keys
from nolan_vllm.report import Report, Token, Tracer
from nolan_vllm.roles import Plain, Primary, with_role

CONFUSION = "You are a confused object detector."


def _confused(messages: list[prior.Message]) -> list[prior.Message]:
    """Many templates take one system message, so an existing one gets the words in front of its own."""
    first, *rest = messages
    if first["role"] != "system":
        return [{"role": "system", "content": CONFUSION}, *messages]
    # They go inside its first text: Gemma's template reads no other, and some templates add a separator.
    head, *tail = prior.parts(first) or [first.get("content") or ""]
    text = head.get("text") if isinstance(head, dict) else head
    opening, kept = (f"{CONFUSION} {text}", tail) if isinstance(text, str) else (CONFUSION, [head, *tail])
    return [{**first, "content": [{"type": "text", "text": opening}, *kept]}, *rest]


class Plan:
    def __init__(self, fields: Fields, defaults: Fields | None, tokenizer: TokenizerLike) -> None:
        self.asked = fields.decoding(defaults)
        self.applied: Decoding = OFF
        self.traced = bool(fields.nolan_trace)
        self.tokenizer = tokenizer
        self.role: Primary | None = None
        self.prompt_length = 0
        self.tracers: dict[int, Tracer] = {}
        self.unreported: dict[int, list[Token]] = defaultdict(list)
        self.previewed: dict[int, int] = defaultdict(int)

    def prior_messages(self, messages: list[prior.Message]) -> list[prior.Message] | None:
        """The conversation to render as the prior, or None if the prior has no prompt of its own."""
        self.applied = self.asked if prior.count_images(messages) else OFF
        self.role = None
        kind = MODES[self.applied.mode].prior
        if self.applied == OFF or kind == "noised":
            return None
        return prior.without_images(messages) if kind == "text" else _confused(messages)

    def check_prior(self, check: prior.PriorCheck, prior_prompt: Any) -> None:
        if MODES[self.applied.mode].prior == "text":
            check.verify(prior_prompt)

    def pair(self, prompt: Any, prior_prompt: Any, limits: TokenizeParams) -> None:
        """Take the rendered prompts. `prior_prompt` is None where `prior_messages` was."""
        if self.applied == OFF:
            return
        if prompt["type"] != "multimodal":
            raise Refusal("messages", "the image did not reach the prompt, so NoLan has nothing to contrast")
        prior_prompt = prior_prompt or prompt
        for each in (prompt, prior_prompt):
            prior.check_whole(each, limits)
        media = [item for items in prompt["mm_kwargs"].values() for item in items]
        if MODES[self.applied.mode].prior == "noised" and not all(map(pixel_keys, media)):
            raise Refusal("nolan_mode", f"{self.applied.mode} adds noise to pixels, and this input has none")
        images = sorted(place.offset for places in prior_prompt.get("mm_placeholders", {}).values() for place in places)
        mode, gamma, cutoff = self.applied.mode, self.applied.gamma, self.applied.cutoff
        self.role = Primary(mode, gamma, cutoff, list(prior_prompt["prompt_token_ids"]), images)
        self.prompt_length = len(prompt["prompt_token_ids"])

    def params(self, prompt: Any, params: SamplingParams) -> SamplingParams:
        """`params`, with the role that the engine needs for this rendered `prompt`."""
        if self.role is None:
            if self.asked != OFF and any(kind != "audio" for kind in prompt.get("mm_placeholders", ())):
                raise Refusal("messages", "this interface cannot apply NoLan to an image; send it as a chat message")
            return with_role(params, Plain())
        # Beam search asks for one token at a time, with the beam so far appended to the prompt.
        beam = prompt["prompt_token_ids"][self.prompt_length :]
        return with_role(params, replace(self.role, prior_prompt=[*self.role.prior_prompt, *beam], answered=len(beam)))

    def record(self, result: RequestOutput) -> list[Figures]:
        """Take the figures out of an engine's output, keep them for the trace, and return them."""
        every = []
        for output in result.outputs:
            every += (figures := take_figures(output))
            if self.traced:
                if output.index not in self.tracers:
                    self.tracers[output.index] = Tracer(self.tokenizer, result.prompt_token_ids or [])
                self.unreported[output.index] += self.tracers[output.index].entries(output.token_ids, figures)
        return every

    def report(self, choice: int | None) -> Report:
        """What was applied, with the entries of `choice` that no earlier report has carried."""
        return self._report([] if choice is None else self.unreported.pop(choice, []))

    def preview(self, choice: int) -> Report:
        """Like `report`, for the entries that no earlier preview has carried. `report` still has them all."""
        entries = self.unreported[choice][self.previewed[choice] :]
        self.previewed[choice] += len(entries)
        return self._report(entries)

    def _report(self, entries: list[Token]) -> Report:
        return Report(**self.applied.model_dump(), tokens=entries if self.traced else None)
