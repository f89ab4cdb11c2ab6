"""From a file's bytes to the pixels that a viewer shows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pillow_heif
from PIL import Image, UnidentifiedImageError
from vllm.multimodal.image import convert_image_mode, normalize_image
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY, ImageMediaIO, MediaConnector, MediaWithBytes
from vllm.renderers import BaseRenderer

from nolan_vllm.errors import Refusal

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "HEIF", "AVIF", "TIFF", "BMP", "PPM", "JPEG2000")

pillow_heif.register_heif_opener()


def as_shown(image: Image.Image, background: Any = (255, 255, 255)) -> Image.Image:
    """The first frame, upright, on the background, in 8-bit RGB."""
    image = normalize_image(image)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        levels = np.asarray(image)
        grey, key = Image.fromarray((levels.clip(0, 65535) >> 8).astype(np.uint8)), image.info.get("transparency")
        if key is not None:
            grey.putalpha(Image.fromarray(levels != key))
        image = grey
    # vLLM's own test for transparency misses a palette that has alpha.
    return convert_image_mode(image.convert("RGBA") if image.has_transparency_data else image, "RGB", background)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise Refusal("image_url", f"the file is not an image; send one of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise a dozen kinds for a damaged file
        raise Refusal("image_url", f"the image cannot be read: {error}") from None


def open_header(data: bytes) -> Image.Image:
    """The image, with its size known and no pixel decoded."""
    if not data:
        raise Refusal("image_url", "the image file is empty")
    with _reading():
        return Image.open(io.BytesIO(data), formats=FORMATS)


class ImageReader(ImageMediaIO):
    def load_bytes(self, data: bytes) -> Any:
        image = open_header(data)
        if self.decoded_budget is not None:
            self.decoded_budget.charge(image.width * image.height * 4)
        with _reading():
            image.load()
            pixels = as_shown(image, self.rgba_background_color)
        return MediaWithBytes(pixels, data, {"background": self.rgba_background_color})


class ImageConnector(MediaConnector):
    def _image_io(self, image_mode: str | None = "RGB") -> ImageReader:
        return ImageReader(**self.media_io_kwargs.get("image", {}), decoded_budget=self.decoded_budget)


def install(renderer: BaseRenderer[Any], connector: type[ImageConnector] = ImageConnector) -> None:
    MEDIA_CONNECTOR_REGISTRY.register("http")(connector)
    # vLLM's usual cache leaves out the pixels of an image that it has rendered before. The engine never got them if
    # that request was refused, and the next one then fails. This cache keeps them.
    renderer._mm_processor_cache = renderer._mm_processor_only_cache
