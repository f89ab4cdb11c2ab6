"""Every URL in a request is fetched here, within limits. vLLM's renderer and its tokenizers get only the content."""

import asyncio
import re
from typing import Any

import pybase64
from PIL import Image
from vllm.connections import MediaRequestDownloadBudget
from vllm.multimodal.media.connector import global_thread_pool
from vllm.renderers import BaseRenderer

from nolan_server.errors import as_refusal
from nolan_server.media.download import download
from nolan_server.media.sending import pixel_bytes
from nolan_server.middleware.memory import claim
from nolan_server.options import Options
from nolan_vllm.errors import Refusal
from nolan_vllm.frontend.images import pdf, pixels
from nolan_vllm.frontend.images.loader import FileBytes, Loader, Source, data_url, install, source_of
from nolan_vllm.frontend.shapes import readable
from nolan_vllm.method.conversation import Message, count_images, expand_parts, parts

# A small file can hold a huge image, so only a few requests at a time have large ones decoded.
LARGE_PIXELS = 4_000_000
LARGE_AT_ONCE, SMALL_AT_ONCE = 2, 8
FILES_AT_ONCE = 8  # of one request. More fast downloads than this hold up the event loop
LONGEST_URL = 2**16


class Budget(MediaRequestDownloadBudget):
    """vLLM's bound on one request's downloads, and ours on those of all requests."""

    def charge(self, size: int) -> None:
        super().charge(size)
        claim.get().add_file(size)


async def _in_a_thread(function: Any, *args: Any) -> Any:
    """If the client leaves, this still waits for a thread that has begun, so that its turn and memory stay counted."""
    work = global_thread_pool.submit(function, *args)
    try:
        return await asyncio.wrap_future(work)
    except asyncio.CancelledError:
        if not work.cancel():
            await asyncio.wait([asyncio.wrap_future(work)])
        raise


def _decoded(url: str) -> bytes:
    header, comma, text = url.partition(",")
    if not (comma and header.lower().endswith(";base64")):
        raise Refusal("image_url", "a data: URL must look like data:image/jpeg;base64,<the file in base64>")
    data = text.encode(errors="replace")
    if b"%" in data:  # not `unquote`, which takes gigabytes for a text that is all escapes
        for character in b"+/=\r\n ":
            data = data.replace(b"%%%02X" % character, b"%c" % character).replace(
                b"%%%02x" % character, b"%c" % character
            )
    data = data.translate(None, b" \t\r\n")  # `base64` wraps its lines
    try:
        return pybase64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
    except ValueError:
        raise Refusal("image_url", "the data: URL's base64 is broken; encode the file again") from None


async def _fetch(source: Source, loader: Loader, options: Options, budget: MediaRequestDownloadBudget) -> bytes:
    if not isinstance(url := source.value, str):
        raise Refusal("image_url", "send an image as a URL")
    scheme = url[:8].lower().partition(":")[0]
    if scheme == "data":
        if source.kind == "video_url" and url[5:15].lower() == "video/jpeg":
            raise Refusal("video_url", "send a video file, or its frames as images")
        return bytes(await _in_a_thread(_decoded, url))
    if len(url) > LONGEST_URL and scheme in ("http", "https", "file"):
        raise Refusal("image_url", f"an image's URL may have {LONGEST_URL} characters, got {len(url)}")
    if scheme in ("http", "https"):
        if url not in (known := claim.get().downloads):
            known[url] = await download(url, options, loader.connector._assert_url_in_allowed_media_domains, budget)
        return known[url]
    if scheme == "file" and loader.connector.allowed_local_media_path:
        data = await loader.connector.load_from_url_async(url, FileBytes(max_filesize_mb=options.max_download_mb))
        budget.charge(len(data))
        return data
    if re.fullmatch(r"[\w+/=\s-]{20,}", url[:200]):
        raise Refusal("image_url", "this looks like bare base64; put data:image/jpeg;base64, in front of it")
    raise Refusal("image_url", "an image's URL must start with https://, http:// or data:image/jpeg;base64,")


async def _fetch_all(sources: list[Source], loader: Loader, options: Options) -> list[bytes]:
    budget, turns = Budget(), asyncio.Semaphore(FILES_AT_ONCE)

    async def in_turn(source: Source) -> bytes:
        async with turns:
            return await _fetch(source, loader, options, budget)

    try:
        async with asyncio.TaskGroup() as group:  # the first failure stops the rest
            tasks = [group.create_task(in_turn(source)) for source in sources]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


def _is_large(sources: list[Source], files: list[bytes]) -> bool:
    if any(source.kind != "image_url" for source in sources) or any(map(pdf.is_pdf, files)):
        return True
    with pixels.reading():
        headers = (next(pixels.pages(file)) for file in files)
        # The pages after a TIFF's first could be any size.
        return (
            sum(LARGE_PIXELS + 1 if each.format == "TIFF" else each.width * each.height for each in headers)
            > LARGE_PIXELS
        )


def _with_content(messages: list[Message], files: list[bytes], loader: Loader) -> list[Message]:
    remaining = iter(files)

    def expand(part: Any) -> list[Any]:
        if source := source_of(part):
            if source.kind == "image_url":
                return loader.parts(next(remaining), source.detail)
            url = data_url(next(remaining), "video/mp4" if source.kind == "video_url" else "audio/wav")
            return [{"type": source.kind, source.kind: {"url": url}}]  # either is then read by its content
        if not isinstance(part, dict) or part.get("uuid") is None:
            return [part]
        # vLLM would key its caches by a part's `uuid`, and give one client's image to another who picks the same.
        # It reads such a part by its keys, as it does one that has no type.
        return [{key: value for key, value in part.items() if key not in ("uuid", "type")}]

    return expand_parts(messages, expand)


def guard(renderer: BaseRenderer[Any], options: Options) -> None:
    install(renderer)
    Image.MAX_IMAGE_PIXELS = None  # the `Loader` has the limit
    stock: Any = renderer.render_chat_async
    turns = {True: asyncio.Semaphore(LARGE_AT_ONCE), False: asyncio.Semaphore(SMALL_AT_ONCE)}

    # Every route that reads messages renders them through `render_chat_async`, one conversation at a time.
    async def render_chat_async(conversations: Any, chat_params: Any, *args: Any, **kwargs: Any) -> Any:
        with as_refusal("messages"):
            (messages,) = map(readable, conversations)
            sources = [source for message in messages for part in parts(message) if (source := source_of(part))]
            if (count := max(len(sources), count_images(messages))) > options.max_images:
                raise Refusal("messages", f"a request may hold {options.max_images} images, got {count}")
            if not sources:
                return await stock([_with_content(messages, [], None)], chat_params, *args, **kwargs)  # type: ignore[arg-type]
            limits = options.max_megapixels * 1e6, options.max_images
            loader = Loader(renderer, chat_params.mm_processor_kwargs, chat_params.media_io_kwargs, *limits)
            files = await _fetch_all(sources, loader, options)
            async with turns[await _in_a_thread(_is_large, sources, files)]:
                await claim.get().room_for_pixels()
                messages = await _in_a_thread(_with_content, messages, files, loader)
                rendered, (prompt,) = await stock([messages], chat_params, *args, **kwargs)
                claim.get().add_pixels(pixel_bytes(prompt))
                return rendered, [prompt]

    renderer.render_chat_async = render_chat_async  # type: ignore[method-assign]
