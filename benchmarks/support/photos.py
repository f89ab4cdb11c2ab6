"""Real photographs, from scikit-image's sample data, and requests about them."""

import base64
import io
import random
from functools import cache
from typing import Any

import pillow_heif
import skimage.data
from PIL import Image

NAMES = ("astronaut", "coffee", "chelsea", "rocket", "camera", "coins", "clock", "hubble_deep_field")
CAPTION = "Describe this image in detail."


@cache
def photo(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def fresh_jpeg(rng: random.Random, size: tuple[int, int] = (640, 480)) -> bytes:
    """A random crop of one of the photographs, which no cache has seen."""
    image = photo(rng.choice(NAMES))
    left, top, right, bottom = (rng.uniform(0, 0.15) * side for side in image.size * 2)
    return encoded(image.resize(size, box=(left, top, image.width - right, image.height - bottom)), "JPEG")


def encoded(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    buffer = io.BytesIO()
    if kind == "HEIF":  # not through Pillow, where it would take the place of the product's decoder
        pillow_heif.from_pillow(image).save(buffer, **options)
    else:
        image.save(buffer, kind, **options)
    return buffer.getvalue()


def data_url(image: Image.Image | bytes, mime: str = "image/png") -> str:
    return f"data:{mime};base64,{base64.b64encode(image if isinstance(image, bytes) else encoded(image)).decode()}"


def image_part(image: Image.Image | bytes) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}


def question(image: Image.Image | bytes, text: str = CAPTION) -> list[Any]:
    return [{"role": "user", "content": [image_part(image), {"type": "text", "text": text}]}]
