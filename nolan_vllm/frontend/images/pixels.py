"""From a file's bytes to the pixels that a viewer shows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pi_heif
from PIL import Image, ImageCms, ImageFilter, PngImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from vllm.multimodal.image import convert_image_mode, normalize_image

from nolan_vllm.errors import Refusal

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "HEIF", "AVIF", "TIFF", "BMP", "PPM", "JPEG2000")
# More than any model reads. A larger image is thinned out first, as each later step makes a copy.
MOST_PIXELS = 26_000_000
SRGB = ImageCms.createProfile("sRGB")
WHITE, BLACK, GREY = (255, 255, 255), (0, 0, 0), (128, 128, 128)


def _check_critical_chunks(self: Any, kind: bytes, data: bytes) -> None:
    """As a browser does. A chunk whose name starts in lower case holds only metadata."""
    (self.crc_skip if kind[:1].islower() else super(PngImagePlugin.PngStream, self).crc)(kind, data)


pi_heif.register_heif_opener()
PngImagePlugin.PngStream.crc = _check_critical_chunks  # type: ignore[method-assign, assignment]
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors keep megabytes of history there


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Refusal("image_url", f"the file is not an image; send a PDF or one of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise a dozen kinds for a damaged file
        reason = "its metadata is over 64 MiB" if "MAX_TEXT" in str(error) else error
        raise Refusal("image_url", f"the image cannot be read: {reason}") from None


def pages(data: bytes) -> Iterator[Image.Image]:
    """Each picture in a file, with its size known and no pixel decoded. Of an animation, that is the first frame."""
    if not data:
        raise Refusal("image_url", "the image file is empty")
    # libjpeg reads a little ahead, and so fails on a whole picture whose end marker is missing.
    padding = bytes(16) if data.startswith(b"\xff\xd8") and not data.endswith(b"\xff\xd9") else b""
    yield (image := Image.open(io.BytesIO(data + padding), formats=FORMATS))
    with suppress(EOFError):
        while image.format == "TIFF":
            image.seek(image.tell() + 1)
            if not image.getexif().get(Tag.NewSubfileType, 0) & 0b101:  # not a thumbnail or a mask
                yield image


def _in_8_bits(image: Image.Image, tags: Any) -> Image.Image:
    """Pillow would clip deep grey to white, or to black."""
    levels = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    key, low, high = image.info.get("transparency"), min(levels.min(), 0), levels.max()
    opaque = None if key is None else Image.fromarray(levels != key)
    if image.mode.startswith("I;16"):
        high = 2 ** np.ravel(tags.get(Tag.BitsPerSample, 16))[0].item() - 1
    else:  # 32 bits say nothing of the range, so it is the usual one that holds the values
        high = next((white for white in (1, 255, 4095, 65535) if high <= 1.1 * white), high)
    levels -= low
    levels *= 255 / (high - low)
    if tags.get(Tag.PhotometricInterpretation) == 0:  # white is zero, which Pillow undoes only up to 8 bits
        np.subtract(255, levels, out=levels)
    grey = Image.fromarray(levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8))
    if opaque is not None:
        grey.putalpha(opaque)
    return grey


def _background_for(image: Image.Image) -> tuple[int, int, int]:
    """White, unless that would swallow what borders on the transparent part."""
    scale = min(1, 512 / max(image.size))
    small = image.resize([max(1, round(side * scale)) for side in image.size], Image.Resampling.BOX)
    alpha = small.getchannel("A")
    on_the_edge = (np.asarray(alpha) > 16) & (np.asarray(alpha.filter(ImageFilter.MinFilter(3))) < 128)
    edge = np.asarray(small.convert("L"))[on_the_edge]
    if (edge > 200).sum() <= len(edge) / 4:
        return WHITE
    return BLACK if (edge < 55).sum() <= len(edge) / 20 else GREY


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    with suppress(ImageCms.PyCMSError, OSError):  # a viewer ignores a broken profile too
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" not in (source.profile.profile_description or ""):
            mode = "RGBA" if image.mode == "RGBA" else "RGB"
            return ImageCms.profileToProfile(image, source, SRGB, outputMode=mode) or image
    return image


def _shown_size(image: Image.Image, side: int | None) -> tuple[int, int]:
    """With square pixels, which a fax lacks, and no longer than `side`."""
    info = image.info
    across, down = map(float, info.get("dpi") or info.get("aspect") or info.get("jfif_density") or (1, 1))
    stretch = down / across if across > 0 and 1.05 < max(down / across, across / (down or across)) <= 4 else 1
    width, height = image.width * max(1, stretch), image.height * max(1, 1 / stretch)
    scale = min(1, (side or np.inf) / max(width, height), (MOST_PIXELS / (width * height)) ** 0.5)
    return max(1, round(width * scale)), max(1, round(height * scale))


def as_shown(image: Image.Image, side: int | None = None, background: Any = None) -> Image.Image:
    """Upright, on a background, in 8-bit sRGB, and no longer than `side`. It leaves `image` as it is."""
    image.load()
    size, tags, profile = _shown_size(image, side), getattr(image, "tag_v2", {}), image.info.get("icc_profile")
    if (excess := (image.width * image.height / MOST_PIXELS) ** 0.5) > 1:
        image = image.resize(
            (int(image.width / excess) or 1, int(image.height / excess) or 1), Image.Resampling.NEAREST
        )
    if image.mode[0] in "IF":
        image = _in_8_bits(image, tags)
    if (mode := "RGBA" if image.has_transparency_data else "RGB") != image.mode and (
        mode == "RGBA" or image.mode not in ("L", "CMYK")  # those two may have a profile of their own kind
    ):
        image = image.convert(mode)
    image = normalize_image(image if size == image.size else image.resize(size, reducing_gap=3))
    if profile:
        image = _in_srgb(image, profile)
    return convert_image_mode(image, "RGB", background or (_background_for(image) if mode == "RGBA" else WHITE))
