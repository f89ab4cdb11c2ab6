"""Images of every shape and state, over HTTP, with the default limits."""

import base64
import textwrap

import pytest
from PIL import Image

from benchmarks.support.photos import data_url, encoded, image_part, photo, question
from tests.support.chat import ask, refusal

IMAGE, OTHER = photo("coffee").resize((96, 64)), photo("rocket").resize((96, 64))
PNG = encoded(IMAGE)
BASE64 = base64.b64encode(PNG).decode()


def about(url, **more):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}, **more}]}]


@pytest.mark.parametrize(
    "url",
    [
        data_url(PNG, "image/jpeg"),
        data_url(PNG, "application/octet-stream"),
        data_url(encoded(IMAGE, "TIFF")),
        "data:image/png;base64," + "\n".join(textwrap.wrap(BASE64, 76)) + "\n",
        data_url(PNG).rstrip("="),
    ],
    ids=["wrong type", "no type", "TIFF", "wrapped lines", "no padding"],
)
def test_the_same_pixels_give_the_same_answer(tiny, url):
    assert ask(tiny, about(url)) == ask(tiny, about(data_url(PNG)))


def test_an_iphone_photograph_is_read(tiny):
    assert ask(tiny, question(encoded(IMAGE, "HEIF")))["tokens"]


@pytest.mark.parametrize("size", [(1, 1), (2000, 3), (3, 2000), (3, 3), (8660, 5774)])
def test_an_image_of_any_shape_is_answered(tiny, size):
    assert ask(tiny, question(encoded(Image.new("RGB", size, "red"), "JPEG")))["tokens"]


BROKEN = {
    "truncated": (data_url(PNG[: len(PNG) // 2]), "cannot be read"),
    "empty": (data_url(b""), "empty"),
    "text": (data_url(b"some notes"), "not an image"),
    "broken base64": (data_url(PNG)[:200] + "!" + BASE64[200:], "base64 is broken"),
    "no prefix": (BASE64, "put data:image/jpeg;base64, in front"),
    "no comma": ("data:" + BASE64, "must look like"),
    "a file": ("file:///no/such/photo.png", "must start with"),
    "too many pixels": (data_url(encoded(Image.new("1", (20_000, 10_000)))), "20000x10000, over 120 megapixels"),
    "not a string": ({"url": BASE64}, "image_url"),
}


@pytest.mark.parametrize(("url", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_bad_image_is_refused_before_the_stream_and_never_repeated(tiny, url, reason):
    error = refusal(tiny, about(url), stream=True)
    assert reason in error["message"] and error["param"] and BASE64[:20] not in error["message"]
    assert ask(tiny, question(IMAGE))["tokens"]


def test_two_clients_that_pick_one_uuid_each_get_their_own_image(tiny):
    tiny.http.post("/tokenize", json={"messages": about(data_url(OTHER), uuid="photo")}).raise_for_status()
    for image in (IMAGE, OTHER):
        assert ask(tiny, about(data_url(image), uuid="photo")) == ask(tiny, about(data_url(image)))
    assert refusal(tiny, [{"role": "user", "content": [{"type": "image_url", "image_url": None, "uuid": "photo"}]}])


def test_too_many_images_are_refused(tiny):
    assert "64 images, got 65" in refusal(tiny, [{"role": "user", "content": [image_part(IMAGE)] * 65}])["message"]
