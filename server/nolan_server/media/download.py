"""Fetching a client's URL without becoming its way into our network."""

import asyncio
import io
import ipaddress
import math
import socket
from collections.abc import Callable
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from urllib3.util import parse_url
from vllm import envs
from vllm.connections import MediaRequestDownloadBudget
from yarl import URL

from nolan_server.options import Options
from nolan_vllm.errors import Refusal, shown

MAX_REDIRECTS = 5
PASSING, FIRST_PAUSE = (408, 429, 500, 502, 503, 504), 0.25
UNESCAPED = "%/:@!$&'()*+,;=?[]"
USER_AGENT = f"nolan-vllm/{version('nolan-vllm')} (fetches the images that its users link to)"
GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
NAT64 = ipaddress.ip_network("64:ff9b::/96")
AZURE_HOST = ipaddress.ip_address("168.63.129.16")  # a public address that every Azure machine routes to its host


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        carried = ipaddress.IPv4Address(ip.packed[-4:]) if ip in NAT64 else ip.ipv4_mapped or ip.sixtofour
        return is_public(str(carried)) if carried else ip in GLOBAL_UNICAST and ip.is_global
    # Older Pythons count most of 192.0.0.0/24, which is for protocols' own use, as global.
    return ip.is_global and not ip.is_multicast and ip != AZURE_HOST and ip.packed[:3] != b"\xc0\0\0"


class NotPublic(OSError):
    pass


def _public_socket(address_info: Any) -> socket.socket:
    """aiohttp calls this with the very address that it then connects to, so DNS cannot answer twice."""
    family, kind, protocol, _, (address, *_) = address_info
    if not is_public(address):
        raise NotPublic
    return socket.socket(family, kind, protocol)


def _as_written(address: str) -> URL:
    """A signature covers the path and the query as they are written, and yarl would rewrite their escapes."""
    url, written = URL(address), urlsplit(address)
    path, query = (quote(each, safe=UNESCAPED) for each in (written.path, written.query))
    return URL.build(scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True)


async def _get(url: URL, options: Options, budget: MediaRequestDownloadBudget) -> bytes | str:
    """The body, or where a redirect points."""
    connector = aiohttp.TCPConnector(socket_factory=None if url.host in options.hosts() else _public_socket)
    async with (
        aiohttp.ClientSession(connector=connector, headers={"User-Agent": USER_AGENT}) as session,
        session.get(url, allow_redirects=False, raise_for_status=True) as reply,
    ):
        if reply.status in (301, 302, 303, 307, 308) and "Location" in reply.headers:
            return urljoin(str(url), reply.headers["Location"])
        if reply.status != 200:
            raise aiohttp.ClientResponseError(reply.request_info, (), status=reply.status)
        body, limit = io.BytesIO(), min(options.max_download_mb, envs.VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB or math.inf)
        async for chunk in reply.content.iter_chunked(2**16):
            body.write(chunk)
            if max(body.tell(), reply.content_length or 0) > limit * 2**20:
                raise Refusal("image_url", f"the image is over {limit:g} MiB; send a smaller one")
            budget.charge(len(chunk))
        return body.getvalue()  # which makes no copy


async def _get_patiently(url: URL, options: Options, budget: MediaRequestDownloadBudget) -> bytes | str:
    for attempt in range(envs.VLLM_MEDIA_FETCH_MAX_RETRIES - 1):
        try:
            return await _get(url, options, budget)
        except aiohttp.ClientResponseError as error:
            if error.status not in PASSING:
                raise
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, NotPublic):
                raise
        await asyncio.sleep(FIRST_PAUSE * 2**attempt)
    return await _get(url, options, budget)


async def download(
    address: str, options: Options, check: Callable[[Any], None], budget: MediaRequestDownloadBudget
) -> bytes:
    """`check` sees each URL on the way, and may raise ValueError. `budget` is shared by a request's downloads."""
    redirects = MAX_REDIRECTS * envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS
    try:
        async with asyncio.timeout(options.download_seconds):
            for _ in range(redirects + 1):
                if urlsplit(address).scheme not in ("http", "https"):
                    raise Refusal("image_url", "the image's URL redirects to one that is not http or https")
                check(parse_url(str(url := _as_written(address))))
                if isinstance(result := await _get_patiently(url, options, budget), bytes):
                    return result
                address = result
    except TimeoutError:
        raise Refusal("image_url", f"the image took over {options.download_seconds:g} s to download") from None
    except aiohttp.ClientResponseError as error:
        raise Refusal("image_url", f"{shown(url.host)} answered {error.status} for the image") from None
    except aiohttp.ClientConnectorError as error:
        reason = "cannot be reached"
        if isinstance(error.os_error, NotPublic):
            reason = "is not a public address; send the image as a data: URL, or start with --nolan-allow-hosts"
        raise Refusal("image_url", f"the image's host {shown(error.host)} {reason}") from None
    except aiohttp.ClientError as error:
        raise Refusal("image_url", f"the image could not be downloaded ({type(error).__name__})") from None
    why = f" more than {redirects} times" if redirects else ", and VLLM_MEDIA_URL_ALLOW_REDIRECTS forbids that"
    raise Refusal("image_url", f"the image's URL redirects{why}")
