"""How finely the model reads each image: OpenAI's `detail`, and a bound that suits a CPU."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from vllm.config import ModelConfig
from vllm.multimodal.parse import ImageProcessorItems, MultiModalDataItems
from vllm.multimodal.processing import BaseMultiModalProcessor
from vllm.platforms import current_platform

from nolan_vllm.errors import Refusal

DETAILS = ("low", "high", "auto", "original")  # the last is OpenAI's name for no less than `high`
TILE = 512
SLACK = 128  # an image this much longer than its tiles is shrunk to fit them
IDEFICS = ("idefics3", "smolvlm")
CPU_TILES = (1, 2, 4)  # along an image's longer side
# Whoever sets one of these in `mm_processor_kwargs` has said what `auto` means.
SETTINGS = {"do_image_splitting", "size", "max_pixels", "max_patches", "max_dynamic_patch", "images_kwargs"}


def tiles_across(longest: int, detail: str, settings: Mapping[str, Any]) -> int | None:
    """For an image whose longer side is `longest`. None leaves it to the model."""
    if detail == "low":
        return 1
    if detail == "auto" and current_platform.is_cpu() and SETTINGS.isdisjoint(settings):
        return next((tiles for tiles in CPU_TILES if longest <= tiles * TILE + SLACK), CPU_TILES[-1])
    return None


def tiling_options(processor: Any, tiles: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Most families go by an image's size. These would enlarge a small one to all the tiles that they allow."""
    config = processor.info.get_hf_config()
    if config.model_type in IDEFICS:
        own = processor.info.get_hf_processor().image_processor
        longest = min(tiles * own.max_image_size["longest_edge"], settings.get("size", own.size)["longest_edge"])
        return {"do_image_splitting": False} if tiles == 1 else {"size": {"longest_edge": longest}}
    if config.model_type == "internvl":
        return {"max_patches": min(tiles**2, processor.info.get_hf_processor().image_processor.max_patches)}
    if config.model_type == "internvl_chat":
        return {"max_dynamic_patch": min(tiles**2, config.max_dynamic_patch)}
    return {}


def narrow_masks(processor: Any) -> None:
    """Idefics marks each pixel with 8 bytes, which is most of what a tile takes in the caches and on its way."""
    stock = processor._postprocess_hf_mm_data

    def narrowed(*args: Any) -> Any:
        if "pixel_attention_mask" in (data := stock(*args)):
            data["pixel_attention_mask"] = data["pixel_attention_mask"].bool()
        return data

    if processor.info.get_hf_config().model_type in IDEFICS:
        processor._postprocess_hf_mm_data = narrowed


def _pieces(inputs: Any) -> Iterator[Any]:
    """Each image with its own options, then all else."""
    items, uuids = inputs.mm_data_items, inputs.mm_uuid_items or {}
    for index, image in enumerate(items["image"].data):
        yield replace(
            inputs,
            mm_data_items=MultiModalDataItems({"image": ImageProcessorItems([image])}),
            mm_uuid_items={"image": [uuids["image"][index]]} if "image" in uuids else None,
            hf_processor_mm_kwargs={**inputs.hf_processor_mm_kwargs, **_options(image)},
        )
    if others := items.keys() - {"image"}:
        yield replace(inputs, mm_data_items=items.select(others))


def _options(image: Any) -> dict[str, Any]:
    return dict((getattr(image, "io_config", None) or {}).get("options", {}))


def process_images_singly(processor: Any, model: ModelConfig) -> None:
    """vLLM gives all of a request's images the same options, and pads them into one batch before it counts tokens."""
    stock = processor._cached_apply_hf_processor
    if stock.__func__ is not BaseMultiModalProcessor._cached_apply_hf_processor:
        return  # this family's images depend on each other

    def singly(inputs: Any, timing: Any) -> Any:
        if not isinstance(inputs.mm_data_items.get("image"), ImageProcessorItems):
            return stock(inputs, timing)
        pieces = _pieces(inputs)
        whole, tokens = stock(next(pieces), timing), 0
        for piece in pieces:
            tokens += sum(len(update.content.full) for update in whole.prompt_updates["image"][-1][:1])
            if tokens > model.max_model_len:
                reason = f"the images take more than the model's {model.max_model_len} tokens of context"
                raise Refusal("messages", f'{reason}; send fewer, or give them "detail": "low"')
            result = stock(piece, timing)
            for kind, updates in result.prompt_updates.items():
                known = whole.prompt_updates.setdefault(kind, [])
                for each in updates:
                    known.append([processor._recompute_cached_prompt_update(update, len(known)) for update in each])
                whole.kwargs[kind] = [*whole.kwargs.get(kind, ()), *result.kwargs[kind]]
                whole.hashes[kind] = [*whole.hashes.get(kind, ()), *result.hashes[kind]]
        return whole

    processor._cached_apply_hf_processor = singly
