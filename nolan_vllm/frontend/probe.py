"""Learning at start-up how a model writes an image, so that no prior holds a trace of one."""

from collections.abc import Awaitable, Callable
from typing import Any

from PIL import Image
from vllm.config import ModelConfig
from vllm.model_executor.model_loader import get_model_cls
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.tokenizers import TokenizerLike

from nolan_vllm.errors import Refusal, SetupError
from nolan_vllm.method.conversation import Message
from nolan_vllm.method.priors import without_images

Render = Callable[[list[Message]], Awaitable[Any]]  # from a conversation to the engine's prompt


class PriorCheck:
    """Knows a model's image tokens, and keeps them out of every prior. A wrong prior gives no error by itself."""

    def __init__(self, model: ModelConfig, tokenizer: TokenizerLike, primary: Any, prior: Any) -> None:
        """`primary` and `prior` are one conversation, as rendered with and without its image."""
        self.decode: Callable[[list[int]], str] = tokenizer.decode
        special = set(tokenizer.get_added_vocab().values())
        tokens, (image,) = primary["prompt_token_ids"], primary["mm_placeholders"]["image"]
        embedded = {tokens[start] for start, _ in image.extract_embeds_range()}
        placeholder = get_model_cls(model).get_placeholder_str("image", 1) or ""  # type: ignore[attr-defined]
        # The placeholder's own tokens count too: a template may write those that wrap an image in both prompts.
        wrappers = {*tokens} - {*prior["prompt_token_ids"]} | {*tokenizer.encode(placeholder, add_special_tokens=False)}
        markers = {placeholder, *(self.decode([token]) for token in (embedded | wrappers) & special)}
        self.markers = sorted(marker.strip() for marker in markers if marker.strip())
        if marker := self._marker_in(prior):
            raise SetupError(
                f"NoLan cannot run {model.model}: its chat template writes the image token {marker} even with no "
                "image, so the prior would not be text alone. Pass a --chat-template that writes it only for an image."
            )

    def _marker_in(self, prior: Any) -> str | None:
        text = prior.get("prompt") or self.decode(prior["prompt_token_ids"])
        return next((marker for marker in self.markers if marker in text), None)

    def verify(self, prior: Any) -> None:
        if prior["type"] != "token":
            raise Refusal("messages", "NoLan cannot decode an image beside audio or embeddings; set nolan_mode to off")
        if marker := self._marker_in(prior):
            raise Refusal(
                "messages", f"the text holds {marker}, which this model reserves for images; remove it from the text"
            )


async def probe(model: ModelConfig, tokenizer: TokenizerLike, render: Render) -> PriorCheck | None:
    """None for a model that takes no images."""
    limits = (
        MULTIMODAL_REGISTRY.get_processing_info(model).allowed_mm_limits if model.supports_multimodal_inputs else {}
    )
    if not limits.get("image"):
        return None
    image = {"type": "image_pil", "image_pil": Image.new("RGB", (224, 224), "gray")}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": "What is this?"}]}]
    return PriorCheck(model, tokenizer, await render(messages), await render(without_images(messages)))
