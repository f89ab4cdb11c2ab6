"""Turning the images of a conversation into pixels, before vLLM's renderer sees it."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pybase64
from PIL import Image
from vllm import envs
from vllm.multimodal.media import ImageMediaIO, MediaConnector, MediaIO, MediaWithBytes
from vllm.multimodal.media.base import MediaDecodedBudget
from vllm.renderers import BaseRenderer

from nolan_vllm.errors import Refusal, shown
from nolan_vllm.frontend.images import pdf, pixels, resolution
from nolan_vllm.method.conversation import is_visual

URL_KINDS = ("image_url", "video_url", "audio_url")


class Source(NamedTuple):
    """What a part points to."""

    kind: str  # one of URL_KINDS
    value: Any  # a URL, or a script's Pillow image
    detail: str = "auto"


def source_of(part: Any) -> Source | None:
    """Chat has the URL in an object, and Responses beside its `detail`. Any part may leave its type out."""
    if not isinstance(part, Mapping) or not (
        is_visual(part) or part.get("type") in (None, "audio_url") or "uuid" in part
    ):
        return None
    if (key := next((key for key in (*URL_KINDS, "image_pil") if part.get(key) is not None), None)) is None:
        return None
    inner = part[key] if isinstance(part[key], Mapping) else {"url": part[key]}
    if (detail := inner.get("detail") or part.get("detail") or "auto") not in resolution.DETAILS:
        raise Refusal("detail", f"detail must be low, high or auto, got {shown(detail)}")
    if not isinstance(inner.get("url"), Image.Image if key == "image_pil" else str):
        raise Refusal(key, f"{key} must hold a {'Pillow image' if key == 'image_pil' else 'URL, as a string'}")
    return Source("image_url" if key == "image_pil" else key, inner["url"], detail)


def data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{pybase64.b64encode_as_string(data)}"


def as_url_part(image: Image.Image) -> dict[str, Any]:
    """The one form that every tokenizer takes: mistral-common reads each part again, and only from a URL."""
    image.save(buffer := io.BytesIO(), "BMP")
    return {"type": "image_url", "image_url": {"url": data_url(buffer.getvalue(), "image/bmp")}}


class FileBytes(MediaIO[bytes]):
    """Has vLLM's connector fetch a file, and leave it undecoded."""

    def load_bytes(self, data: bytes) -> bytes:
        self._validate_encoded_size(len(data))
        return data

    def load_base64(self, media_type: str, data: str) -> bytes:
        return self.load_bytes(pybase64.b64decode(data, validate=True))

    def load_file(self, filepath: Path) -> bytes:
        self._validate_encoded_size(filepath.stat().st_size)
        return filepath.read_bytes()


def install(renderer: BaseRenderer[Any]) -> None:
    # vLLM's usual cache leaves out the pixels of an image that it has rendered before. The engine never got them if
    # that request was refused, and the next one then fails. This cache keeps them.
    renderer._mm_processor_cache = renderer._mm_processor_only_cache
    if renderer.mm_processor is not None:
        resolution.narrow_masks(renderer.mm_processor)
        resolution.process_images_singly(renderer.mm_processor, renderer.model_config)


class Loader:
    """For one request, whose images share vLLM's budget of pixels."""

    def __init__(
        self,
        renderer: BaseRenderer[Any],
        processor_options: Mapping[str, Any] | None = None,
        file_options: Mapping[str, Any] | None = None,
        most_pixels: float = 0,
        most_images: float = float("inf"),
    ) -> None:
        model, self.renderer = renderer.model_config, renderer
        media = model.get_multimodal_config()
        self.settings = {**(media.mm_processor_kwargs or {}), **(processor_options or {})}
        options = {**media.media_io_kwargs.get("image", {}), **(file_options or {}).get("image", {})}
        self.stock = ImageMediaIO(**options)
        self.background = self.stock.rgba_background_color if "rgba_background_color" in options else None
        self.connector = MediaConnector(
            allowed_local_media_path=model.allowed_local_media_path, allowed_media_domains=model.allowed_media_domains
        )
        self.most_pixels = min(filter(None, (most_pixels, envs.VLLM_MAX_IMAGE_PIXELS, float("inf"))))
        self.budget, self.most_images, self.count = MediaDecodedBudget(), most_images, 0

    def parts(self, file: bytes | Image.Image, detail: str) -> list[dict[str, Any]]:
        """A part for each picture in the file."""
        if isinstance(file, Image.Image):
            return [self._part(file, None, detail)]
        self.stock._validate_encoded_size(len(file))
        with pixels.reading():
            pictures = pdf.as_tiff(file, self.most_images - self.count) if pdf.is_pdf(file) else file
            return [self._part(page, file, detail) for page in pixels.pages(pictures)]

    def _part(self, image: Image.Image, file: bytes | None, detail: str) -> dict[str, Any]:
        self.count += 1
        if self.count > self.most_images:
            raise Refusal("messages", f"a request may hold {self.most_images} images, and each page counts as one")
        if image.width * image.height > self.most_pixels:
            limit = f"{self.most_pixels / 1e6:g} megapixels"
            raise Refusal("image_url", f"the image is {image.width}x{image.height}, over {limit}; scale it down")
        self.budget.charge(image.width * image.height * 4)
        tiles = resolution.tiles_across(max(image.size), detail, self.settings)
        side = tiles and tiles * resolution.TILE + (detail == "auto") * resolution.SLACK
        if file and (scale := min((side or max(image.size)) / max(image.size), 1)) <= 0.5:
            image.draft(None, (int(image.width * scale) or 1, int(image.height * scale) or 1))  # a JPEG skips detail
        shown_image = pixels.as_shown(image, side, self.background)
        if self.renderer.is_mistral_tokenizer:
            return as_url_part(shown_image)
        options = resolution.tiling_options(self.renderer.mm_processor, tiles, self.settings) if tiles else {}
        # vLLM's caches go by the bytes and by these.
        about = {"page": image.tell(), "size": shown_image.size, "background": self.background, "options": options}
        return {"image_pil": MediaWithBytes(shown_image, file or shown_image.tobytes(), about)}
