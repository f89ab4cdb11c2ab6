"""From a conversation to the prompts of its pair. The server and the offline API both come through here."""

from typing import Any, NamedTuple

from msgspec.structs import replace
from vllm import SamplingParams
from vllm.config import ModelConfig
from vllm.renderers import TokenizeParams

from nolan_vllm.errors import NOT_A_CHAT, Refusal
from nolan_vllm.frontend.fields import OFF, Decoding
from nolan_vllm.frontend.probe import PriorCheck, Render
from nolan_vllm.messages.roles import Plain, Primary, role_of, with_role
from nolan_vllm.method.conversation import Message, count_images
from nolan_vllm.method.modes import MODES


class Prompts(NamedTuple):
    asked: Decoding
    primary: Any = None  # None for a prompt that came from no conversation
    role: Primary | None = None  # it holds the prior's prompt

    def params(self, prompt: Any, params: SamplingParams, family: str = "") -> SamplingParams:
        """`params`, with the role that the engine needs for `prompt`."""
        if role_of(params) == Plain(hidden=True):  # the check's own question
            return params
        if self.role is None:
            if self.asked != OFF and any(kind != "audio" for kind in prompt.get("mm_placeholders", ())):
                raise Refusal("messages", NOT_A_CHAT)
            return with_role(params, Plain(family))
        # Beam search asks for one token at a time, with the beam so far appended to the prompt.
        beam = prompt["prompt_token_ids"][len(self.primary["prompt_token_ids"]) :]
        role = replace(self.role, prior_prompt=[*self.role.prior_prompt, *beam], answered=len(beam), family=family)
        return with_role(params, role)


class Pairer(NamedTuple):
    model: ModelConfig
    check: PriorCheck | None  # None for a model that takes no images

    async def prompts(
        self, messages: list[Message], asked: Decoding, render: Render, limits: TokenizeParams
    ) -> Prompts:
        if self.check is None and count_images(messages):
            raise Refusal("messages", f"{self.model.served_model_name} takes no images; send text alone")
        if self.check is None or asked.applied_to(messages) == OFF:
            return Prompts(asked, await render(messages))
        prior = None
        if rewrite := MODES[asked.mode].prior.rewrite:
            prior = await render(rewritten := rewrite(messages))
            if not count_images(rewritten):
                prior = self.check.completed(prior)
        primary = await render(messages)
        if primary["type"] != "multimodal":
            raise Refusal("messages", "the image did not reach the prompt, so NoLan has nothing to contrast")
        prior, cut = prior or primary, limits.truncate_prompt_tokens
        limit = limits.max_truncation_tokens if cut == -1 else cut
        # Truncation counts image tokens, so it would leave the primary and the prior with different text.
        if limit is not None and any(len(each["prompt_token_ids"]) >= limit for each in (primary, prior)):
            raise Refusal("truncate_prompt_tokens", "NoLan cannot truncate a prompt with an image; shorten it")
        images = sorted(place.offset for places in prior.get("mm_placeholders", {}).values() for place in places)
        role = Primary(asked.mode, asked.gamma, asked.cutoff, list(prior["prompt_token_ids"]), images)
        return Prompts(asked, primary, role)
