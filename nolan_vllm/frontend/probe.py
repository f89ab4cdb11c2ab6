"""Learning at start-up how a model writes an image, so that no prior holds a trace of one."""

from collections.abc import Awaitable, Callable
from typing import Any

from PIL import Image
from vllm.model_executor.model_loader import get_model_cls
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.renderers import BaseRenderer

from nolan_vllm.errors import Refusal, SetupError
from nolan_vllm.frontend.images.loader import as_url_part
from nolan_vllm.method.conversation import Message
from nolan_vllm.method.priors import without_images

Render = Callable[[list[Message]], Awaitable[Any]]  # from a conversation to the engine's prompt
MOST_ADDED = 1  # tokens that a processor may add at the end. More are the template's words


def _is_within(part: str, whole: str) -> bool:
    """Whether `whole` is `part` with more characters here and there, white space aside."""
    remaining = iter(whole)
    return all(character in remaining for character in "".join(part.split()))


class PriorCheck:
    """Makes each prior the primary less its images, and no more. A wrong prior gives no error by itself."""

    def __init__(self, renderer: BaseRenderer[Any], primary: Any, prior: Any) -> None:
        """`primary` and `prior` are one conversation, as rendered with and without its image."""
        model, tokenizer = renderer.model_config, renderer.get_tokenizer()
        self.decode: Callable[[list[int]], str] = tokenizer.decode
        # vLLM runs a model's processor only on a prompt that has an image, and some add tokens of their own.
        self.processed = renderer.get_mm_processor()._postprocess_prompt
        tokens, (image,) = primary["prompt_token_ids"], primary["mm_placeholders"]["image"]
        text, after = self.processed(list(prior["prompt_token_ids"])), tokens[image.offset + image.length :]
        self.opening = [token for token in [tokenizer.bos_token_id] if token in tokens and token not in text]
        self.ending = after[len(after) - after[::-1].index(text[-1]) :] if text[-1] in after else []
        text = self._whole(prior["prompt_token_ids"])

        special = set(tokenizer.get_added_vocab().values())
        embedded = {tokens[start] for start, _ in image.extract_embeds_range()}
        placeholder = get_model_cls(model).get_placeholder_str("image", 1) or ""  # type: ignore[attr-defined]
        # The placeholder's own tokens count too: a template may write those that wrap an image in both prompts.
        wrappers = {*tokens} - {*text} | {*tokenizer.encode(placeholder, add_special_tokens=False)}
        markers = {placeholder, *(self.decode([token]) for token in (embedded | wrappers) & special)}
        self.markers = sorted(marker.strip() for marker in markers if marker.strip())
        if marker := self._marker_in(prior):
            raise SetupError(
                f"NoLan cannot run {model.model}: its chat template writes the image token {marker} even with no "
                "image, so the prior would not be text alone. Pass a --chat-template that writes it only for an image."
            )
        if len(self.ending) > MOST_ADDED or not _is_within(self.decode(text), self.decode(tokens)):
            raise SetupError(
                f"NoLan cannot run {model.model}: its prompt is worded differently with an image and without one, so "
                "the two could not be compared. Pass a --chat-template whose words do not depend on the image."
            )

    def _whole(self, prior: list[int]) -> list[int]:
        tokens = [*self.opening, *self.processed(list(prior))]
        return tokens if tokens[-len(self.ending) :] == self.ending else tokens + self.ending

    def _marker_in(self, prior: Any) -> str | None:
        text = prior.get("prompt") or self.decode(prior["prompt_token_ids"])
        return next((marker for marker in self.markers if marker in text), None)

    def completed(self, prior: Any) -> Any:
        if prior["type"] != "token":
            raise Refusal("messages", "NoLan cannot decode an image beside audio or embeddings; set nolan_mode to off")
        if marker := self._marker_in(prior):
            raise Refusal(
                "messages", f"the text holds {marker}, which this model reserves for images; remove it from the text"
            )
        return {**prior, "prompt_token_ids": self._whole(prior["prompt_token_ids"])}


async def probe(renderer: BaseRenderer[Any], render: Render) -> PriorCheck | None:
    """None for a model that takes no images."""
    model = renderer.model_config
    limits = (
        MULTIMODAL_REGISTRY.get_processing_info(model).allowed_mm_limits if model.supports_multimodal_inputs else {}
    )
    if not limits.get("image"):
        return None
    image = as_url_part(Image.new("RGB", (224, 224), "gray"))
    messages = [{"role": "user", "content": [image, {"type": "text", "text": "What is this?"}]}]
    return PriorCheck(renderer, await render(messages), await render(without_images(messages)))
