"""Sending each image's pixels to the engine once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cachetools import LRUCache
from vllm.multimodal.cache import engine_receiver_cache_from_config
from vllm.multimodal.cache.base import MultiModalCache


def pixel_bytes(prompt: Any) -> int:
    return sum(MultiModalCache.get_item_size(item) for items in prompt.get("mm_kwargs", {}).values() for item in items)


class Sender:
    """vLLM notes an image as sent when it is rendered, though its request may yet be refused. This does as it is sent.

    It remembers half as much as the engine's cache holds, in the same order, so the engine has all that it names.
    """

    def __init__(self, engine: Any) -> None:
        has_cache = engine_receiver_cache_from_config(engine.vllm_config) is not None  # not with several engines
        capacity = engine.model_config.multimodal_config.mm_processor_cache_gb * 2**29 if has_cache else 0
        self.sent: LRUCache[str, int] = LRUCache(capacity, getsizeof=int)
        self.stock = engine.engine_core.add_request_async
        engine.engine_core.add_request_async = self.add_request
        engine.renderer.queue_mm_cache_invalidations = self.forget

    def copies(self, size: int, choices: int) -> int:
        """How often the engine will hold pixels of this size."""
        return 1 if size <= self.sent.maxsize else choices

    def forget(self, names: Sequence[str]) -> None:
        for name in names:
            self.sent.pop(name, None)

    async def add_request(self, request: Any) -> None:
        images = request.mm_features or []
        sizes = [MultiModalCache.get_item_size(image.data) for image in images]
        if sum(sizes) > self.sent.maxsize:
            self.sent.clear()
        elif images:
            request.mm_features = [replace(each, data=None) if each.mm_hash in self.sent else each for each in images]
            self.sent.update((image.mm_hash, size) for image, size in zip(images, sizes, strict=True))
        await self.stock(request)
