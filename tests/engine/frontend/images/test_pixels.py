"""Files as people really save them give the pixels that a viewer shows."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw, PngImagePlugin

from benchmarks.support.photos import encoded, photo
from nolan_vllm.errors import Refusal
from nolan_vllm.frontend.images import pixels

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


def read(data, side=None):
    with pixels.reading():
        return [pixels.as_shown(page, side) for page in pixels.pages(data)]


def twelve_bits():
    """Pillow cannot write these, so a 16-bit file of the right length gets another header."""
    first, second = (np.asarray(GREY).astype(int) * 4095 // 255).reshape(-1, 2).T
    packed = np.stack([first >> 4, first << 4 | second >> 8, second], 1).astype(np.uint8).tobytes()
    data = encoded(Image.frombytes("I;16", GREY.size, packed.ljust(DEEP.nbytes)), "TIFF")
    return data.replace(*(struct.pack("<HHIH", 258, 3, 1, bits) for bits in (16, 12)))


def white_is_zero():
    data = encoded(Image.fromarray(65535 - DEEP), "TIFF")
    return data.replace(*(struct.pack("<HHIH", 262, 3, 1, kind) for kind in (1, 0)))


def with_a_profile(image, kind):
    """In a colour space whose red is sRGB's blue, and the reverse."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    red, green, blue, *alpha = image.split()
    swapped = Image.merge(image.mode, [blue, green, red, *alpha])
    return encoded(
        swapped, kind, icc_profile=profile.replace(*(name.encode("utf-16-be") for name in ("sRGB", "sBGR"))), quality=95
    )


def with_a_note(text):
    (notes := PngImagePlugin.PngInfo()).add_text("Comment", text, zip=len(text) > 99)
    return encoded(UPRIGHT, pnginfo=notes)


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
    "12-bit grey": (twelve_bits(), GREY),
    "16-bit grey whose white is zero": (white_is_zero(), GREY),
    **{
        f"{kind.__name__} grey up to {white}": (
            encoded(Image.fromarray((DEEP / 65535 * white).astype(kind)), "TIFF"),
            GREY,
        )
        for kind, white in (
            (np.float32, 1),
            (np.float32, 255),
            (np.int32, 255),
            (np.int32, 4095),
            (np.int32, 2**31 - 1),
        )
    },
    "JPEG with a profile": (with_a_profile(UPRIGHT, "JPEG"), UPRIGHT),
    "transparent PNG with a profile": (with_a_profile(HOLED, "PNG"), WHITE_CORNER),
    "a broken profile": (encoded(UPRIGHT, icc_profile=b"broken"), UPRIGHT),
    "a fax's tall pixels": (encoded(UPRIGHT, "TIFF", dpi=(200, 100)), UPRIGHT.resize((96, 128))),
    "wide pixels, turned": (
        encoded(
            UPRIGHT.transpose(Image.ROTATE_90),
            "JPEG",
            dpi=(72, 144),
            exif=Image.open(io.BytesIO(tagged(6, Image.ROTATE_90, "JPEG"))).getexif(),
            quality=95,
        ),
        UPRIGHT.resize((96, 128)),
    ),
    "a note with a wrong checksum": (with_a_note("hello").replace(b"hello", b"jello"), UPRIGHT),
    "megabytes of notes": (with_a_note("x" * 2**23), UPRIGHT),
    "no end marker": (encoded(UPRIGHT, "JPEG", quality=95)[:-2], UPRIGHT),
    **{
        f"animated {kind}": (encoded(UPRIGHT, kind, save_all=True, append_images=[WHITE_CORNER], quality=95), UPRIGHT)
        for kind in ("GIF", "WEBP", "PNG")
    },
}


@pytest.mark.parametrize(("data", "shown"), FILES.values(), ids=FILES)
def test_a_file_reads_as_a_viewer_shows_it(data, shown):
    (found,) = read(data)
    assert (found.mode, found.size) == ("RGB", shown.size)
    assert np.abs(np.asarray(found, int) - np.asarray(shown.convert("RGB"))).mean() < 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP"])
@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.8])
def test_a_truncated_file_is_refused(kind, share):
    data = FILES[kind][0]
    with pytest.raises(Refusal):
        read(data[: int(len(data) * share)])


@pytest.mark.parametrize("inks", [["white"], ["black"], ["#eee"], ["white", "black"]])
def test_a_background_never_swallows_what_is_drawn_on_nothing(inks):
    image = Image.new("RGBA", (900, 200))
    for index, ink in enumerate(inks):
        ImageDraw.Draw(image).text((20 + 450 * index, 50), "HARBOR", ink, font_size=80)
    (found,) = read(encoded(image))
    grey, drawn = np.asarray(found.convert("L"), int), np.asarray(image)[..., 3] == 255
    assert np.abs(grey[drawn] - grey[0, 0]).min() > 100


def test_each_page_of_a_tiff_is_read():
    first, second = read(encoded(UPRIGHT, "TIFF", save_all=True, append_images=[WHITE_CORNER]))
    assert (first.tobytes(), second.tobytes()) == (UPRIGHT.tobytes(), WHITE_CORNER.tobytes())


def test_a_shrunk_image_is_still_upright():
    (found,) = read(tagged(6, Image.ROTATE_90, "JPEG"), 48)
    assert np.abs(np.asarray(found, int) - np.asarray(UPRIGHT.resize((48, 32)))).mean() < 6
