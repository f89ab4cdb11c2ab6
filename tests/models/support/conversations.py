"""The conversations that every family is asked. Each gives its messages, and its media as transformers takes them."""

import base64

import numpy as np

from benchmarks.support.photos import NAMES, data_url, encoded, image_part, photo, question

QUESTION = "What is this?"


def image(size, text=QUESTION):
    picture = photo("astronaut").resize(size)
    return question(picture, text), {"images": [[picture]]}


def detailed(*images):
    """Each image is a size and a `detail`."""
    urls = [
        {"url": data_url(encoded(photo("astronaut").resize(size), "JPEG")), "detail": each} for size, each in images
    ]
    parts = [{"type": "image_url", "image_url": url} for url in urls]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": QUESTION}]}]


def several(size):
    """A system message, images after text, an earlier answer, and a message that is only an image."""
    pictures = [photo(name).resize(size) for name in NAMES[1:4]]
    first, second, third = map(image_part, pictures)
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Compare."}, first, second]},
        {"role": "assistant", "content": "Alike."},
        {"role": "user", "content": [third]},
    ]
    return messages, {"images": [pictures]}


def video(size):
    """Four frames, a second apart, in vLLM's format for a list of stills."""
    frames = [photo(name).resize(size) for name in NAMES[:4]]
    url = "data:video/jpeg;base64," + ",".join(base64.b64encode(encoded(frame)).decode() for frame in frames)
    parts = [{"type": "video_url", "video_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    metadata = {"total_num_frames": 4, "fps": 1, "frames_indices": [0, 1, 2, 3]}
    media = {"videos": [np.stack(frames)], "video_metadata": [metadata], "do_sample_frames": False}
    return [{"role": "user", "content": parts}], media


CONVERSATIONS = {"image": image, "several": several, "video": video}
