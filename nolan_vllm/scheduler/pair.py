"""A primary and its prior, as the scheduler holds them."""

from dataclasses import dataclass, replace

from vllm import SamplingParams
from vllm.multimodal.inputs import MultiModalFeatureSpec
from vllm.platforms import current_platform
from vllm.v1.request import Request

from nolan_vllm.messages.roles import Primary, Prior, with_role
from nolan_vllm.method.modes import MODES
from nolan_vllm.scheduler.noise import Noise


class PriorRequest(Request):
    @property
    def skip_reading_external_kv(self) -> bool:
        """A prior is short, and one that is always computed here never waits for a load."""
        return True


@dataclass(eq=False, slots=True)
class Pair:
    primary: Request
    prior: Request
    # How many output tokens the prior has been scheduled through; negative while it reads its prompt.
    reached: int = -1

    @property
    def position(self) -> int:
        """Of the primary's next token in its answer, if every draft in flight is accepted."""
        return self.primary.num_output_tokens + self.primary.num_output_placeholders

    @property
    def is_level(self) -> bool:
        """Whether the prior's logits for the primary's next token exist, or will by the end of this step."""
        return self.reached == self.position

    def follow(self) -> None:
        """Give the prior the tokens that the primary has sampled, and room for those still in flight."""
        if new := self.primary.output_token_ids[self.prior.num_output_tokens :]:
            self.prior.append_output_token_ids(new)
        self.prior.num_output_placeholders = self.primary.num_output_placeholders
        # In a pipeline, a token takes several steps to get back to the first stage.
        self.prior.next_decode_eligible_step = self.primary.next_decode_eligible_step
        self.prior.spec_token_ids = [] if self.is_level else list(self.primary.spec_token_ids)

    def roll_back(self, rejected: int) -> None:
        """The prior verified the same drafts as its primary, and forgets the same ones."""
        self.prior.num_computed_tokens -= rejected
        self.reached -= rejected


def _images(primary: Request, role: Primary, noise: Noise) -> list[MultiModalFeatureSpec]:
    images = [
        replace(image, mm_position=replace(image.mm_position, offset=offset))
        for image, offset in zip(primary.mm_features, role.prior_images, strict=False)
    ]
    seed = (primary.sampling_params and primary.sampling_params.seed) or 0
    return [noise.added_to(image, seed) for image in images] if MODES[role.mode].prior.noised else images


def make_pair(primary: Request, role: Primary, noise: Noise) -> Pair:
    assert primary.sampling_params is not None
    # The prior's sample is thrown away. Greedy is cheapest, but on CUDA one greedy row turns FlashInfer's sampler off
    # for the whole batch.
    temperature = 1.0 if primary.sampling_params.temperature and current_platform.is_cuda() else 0.0
    params = SamplingParams(max_tokens=primary.max_tokens + 1, temperature=temperature)
    prior = PriorRequest(
        f"{primary.request_id}:prior",
        role.prior_prompt,
        with_role(params, Prior(primary.request_id)),
        pooling_params=None,
        client_index=primary.client_index,
        arrival_time=primary.arrival_time,
        mm_features=_images(primary, role, noise),
        lora_request=primary.lora_request,
        cache_salt=primary.cache_salt,
        priority=primary.priority,
        block_hasher=primary._block_hasher,
    )
    return Pair(primary, prior)
