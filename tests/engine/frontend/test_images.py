"""Files as people really save them give the pixels that a viewer shows."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.support.photos import encoded, photo
from nolan_vllm.errors import Refusal
from nolan_vllm.frontend.images import ImageReader

UPRIGHT = photo("astronaut").resize((96, 64))
GREY = UPRIGHT.convert("L")
DEEP = np.asarray(GREY).astype(np.uint16) * 257
CORNER = (0, 0, 32, 32)


def tagged(orientation, turn, kind):
    (exif := Image.Exif())[0x0112] = orientation
    return encoded(UPRIGHT.transpose(turn), kind, exif=exif.tobytes(), quality=95)


def with_corner(image, colour):
    (image := image.copy()).paste(colour, CORNER)
    return image


HOLED, WHITE_CORNER = with_corner(UPRIGHT.convert("RGBA"), (0, 0, 0, 0)), with_corner(UPRIGHT, "white")
DEEP_HOLED = np.where(np.asarray(with_corner(Image.new("1", GREY.size), 1)), 7, DEEP).astype(np.uint16)
FILES = {
    **{kind: (encoded(UPRIGHT, kind, quality=95), UPRIGHT) for kind in ("JPEG", "WEBP", "AVIF", "HEIF")},
    **{kind: (encoded(UPRIGHT, kind), UPRIGHT) for kind in ("PNG", "GIF", "TIFF", "BMP")},
    **{
        f"{kind} turned": (tagged(6, Image.ROTATE_90, kind), UPRIGHT)
        for kind in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF")
    },
    "JPEG mirrored": (tagged(2, Image.FLIP_LEFT_RIGHT, "JPEG"), UPRIGHT),
    "progressive JPEG": (encoded(UPRIGHT, "JPEG", progressive=True, quality=95), UPRIGHT),
    "CMYK JPEG": (encoded(UPRIGHT.convert("CMYK"), "JPEG", quality=95), UPRIGHT),
    "MPO": (encoded(UPRIGHT, "MPO", save_all=True, append_images=[GREY], quality=95), UPRIGHT),
    **{
        f"{kind} transparent": (encoded(HOLED, kind, quality=95), WHITE_CORNER)
        for kind in ("PNG", "WEBP", "HEIF", "GIF")
    },
    "palette with alpha": (encoded(with_corner(HOLED, (0, 0, 0, 2)).quantize()), WHITE_CORNER),
    "palette": (encoded(UPRIGHT.quantize()), UPRIGHT),
    "16-bit grey PNG": (encoded(Image.fromarray(DEEP)), GREY),
    "16-bit grey TIFF": (encoded(Image.fromarray(DEEP.astype(">u2")), "TIFF"), GREY),
    "16-bit grey with a key": (encoded(Image.fromarray(DEEP_HOLED), transparency=7), with_corner(GREY, 255)),
    **{
        f"animated {kind}": (encoded(UPRIGHT, kind, save_all=True, append_images=[WHITE_CORNER], quality=95), UPRIGHT)
        for kind in ("GIF", "WEBP", "PNG")
    },
}


@pytest.mark.parametrize(("data", "shown"), FILES.values(), ids=FILES)
def test_a_file_reads_as_a_viewer_shows_it(data, shown):
    pixels = ImageReader().load_bytes(data).media
    assert (pixels.mode, pixels.size) == ("RGB", shown.size)
    assert np.abs(np.asarray(pixels, int) - np.asarray(shown.convert("RGB"))).mean() < 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP"])
@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.8])
def test_a_truncated_file_is_refused(kind, share):
    data = FILES[kind][0]
    with pytest.raises(Refusal):
        ImageReader().load_bytes(data[: int(len(data) * share)])
