"""How images get from a request to vLLM's renderer: within limits, and cached by their content alone."""

import asyncio
import re
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pybase64
from PIL import Image
from urllib3.util import parse_url
from vllm.multimodal.media.connector import global_thread_pool
from vllm.renderers import BaseRenderer

from nolan_server.errors import as_refusal
from nolan_server.media.download import download
from nolan_server.options import Options
from nolan_vllm.errors import Refusal
from nolan_vllm.frontend.images import ImageConnector, ImageReader, install, open_header
from nolan_vllm.method.conversation import count_images, listed, map_parts

# A small file can hold a huge image, so only a few requests at a time keep large ones in memory.
LARGE_PIXELS = 4_000_000
LARGE_AT_ONCE = 2


@dataclass
class Rendering:
    """One request, while its images are decoded and preprocessed."""

    options: Options
    large: asyncio.Semaphore
    held: AsyncExitStack
    turn: asyncio.Task[None] | None = None

    async def admit(self, image: Image.Image) -> None:
        if image.width * image.height > self.options.max_megapixels * 1e6:
            limit = f"{self.options.max_megapixels:g} megapixels"
            raise Refusal("image_url", f"the image is {image.width}x{image.height}, over {limit}; scale it down")
        if image.width * image.height > LARGE_PIXELS:
            if self.turn is None:
                self.turn = asyncio.create_task(self.held.enter_async_context(self.large))
                self.held.callback(self.turn.cancel)
            await self.turn


_rendering: ContextVar[Rendering] = ContextVar("rendering")


def _data_url(url: str) -> tuple[str, bytes]:
    header, comma, text = url.partition(",")
    if not (comma and header.lower().endswith(";base64")):
        raise Refusal("image_url", "a data: URL must look like data:image/jpeg;base64,<the file in base64>")
    text = "".join(unquote(text).split())  # `base64` wraps its lines
    try:
        return header[5:].partition(";")[0], pybase64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise Refusal("image_url", "the data: URL's base64 is broken; encode the file again") from None


class GuardedConnector(ImageConnector):
    async def load_from_url_async(self, url: str, media_io: Any, *, fetch_timeout: int | None = None) -> Any:
        rendering, loop = _rendering.get(), asyncio.get_running_loop()
        scheme = url[:8].lower().partition(":")[0]
        if scheme == "data":
            kind, data = await loop.run_in_executor(global_thread_pool, _data_url, url)
            if kind == "video/jpeg" and not isinstance(media_io, ImageReader):
                raise Refusal("video_url", "send a video file, or its frames as images")
        elif scheme in ("http", "https"):
            data = await download(url, rendering.options, self._check_domain)
        elif scheme == "file" and self.allowed_local_media_path:
            return await super().load_from_url_async(url, media_io)
        elif re.fullmatch(r"[\w+/=\s-]{20,}", url[:200]):
            raise Refusal("image_url", "this looks like bare base64; put data:image/jpeg;base64, in front of it")
        else:
            raise Refusal("image_url", "an image's URL must start with https://, http:// or data:image/jpeg;base64,")
        if isinstance(media_io, ImageReader):
            await rendering.admit(await loop.run_in_executor(global_thread_pool, open_header, data))
        return await loop.run_in_executor(global_thread_pool, media_io.load_bytes, data)

    def _check_domain(self, url: str) -> None:
        self._assert_url_in_allowed_media_domains(parse_url(url))


def _without_uuid(part: Any) -> Any:
    """vLLM would key its caches by a part's `uuid`, and give one client's image to another who picks the same."""
    if not isinstance(part, dict) or part.get("uuid") is None:
        return part
    # vLLM reads a part that has a `uuid` by its keys, as it does one that has no type.
    return {key: value for key, value in part.items() if key not in ("uuid", "type")}


def guard(renderer: BaseRenderer[Any], options: Options) -> None:
    install(renderer, GuardedConnector)
    Image.MAX_IMAGE_PIXELS = None  # `Rendering.admit` has the limit
    stock, large = renderer.render_chat_async, asyncio.Semaphore(LARGE_AT_ONCE)

    # Every route that reads a message's images renders through `render_chat_async`.
    async def render_chat_async(conversations: Any, *args: Any, **kwargs: Any) -> Any:
        with as_refusal("messages"):
            conversations = [map_parts(listed(each), _without_uuid) for each in conversations]
            if (count := sum(map(count_images, conversations))) > options.max_images:
                raise Refusal("messages", f"a request may hold {options.max_images} images, got {count}")
            async with AsyncExitStack() as held:
                _rendering.set(Rendering(options, large, held))
                return await stock(conversations, *args, **kwargs)

    renderer.render_chat_async = render_chat_async  # type: ignore[method-assign]
