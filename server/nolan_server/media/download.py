"""Fetching a client's URL without becoming its way into our network."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from typing import Any

import aiohttp
from yarl import URL

from nolan_server.options import Options
from nolan_vllm.errors import Refusal, shown

MAX_REDIRECTS = 5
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


async def _get(url: URL, options: Options) -> bytes | URL:
    """The body, or where a redirect points."""
    connector = aiohttp.TCPConnector(socket_factory=None if url.host in options.hosts() else _public_socket)
    async with aiohttp.ClientSession(connector=connector) as session, session.get(url, allow_redirects=False) as reply:
        if reply.status in (301, 302, 303, 307, 308) and "Location" in reply.headers:
            return url.join(URL(reply.headers["Location"]))
        if reply.status != 200:
            raise Refusal("image_url", f"{shown(url.host)} answered {reply.status} for the image")
        body, limit = bytearray(), options.max_download_mb * 2**20
        async for chunk in reply.content.iter_chunked(2**16):
            body += chunk
            if max(len(body), reply.content_length or 0) > limit:
                raise Refusal("image_url", f"the image is over {options.max_download_mb:g} MiB; send a smaller one")
        return bytes(body)


async def download(address: str, options: Options, check: Callable[[str], None]) -> bytes:
    """`check` sees each URL on the way, and may raise ValueError."""
    try:
        async with asyncio.timeout(options.download_seconds):
            result: bytes | URL = URL(address)
            for _ in range(MAX_REDIRECTS + 1):
                assert isinstance(result, URL)
                if result.scheme not in ("http", "https"):
                    raise Refusal("image_url", "the image's URL redirects to one that is not http or https")
                check(str(result))
                if isinstance(result := await _get(result, options), bytes):
                    return result
    except TimeoutError:
        raise Refusal("image_url", f"the image took over {options.download_seconds:g} s to download") from None
    except aiohttp.ClientConnectorError as error:
        reason = "cannot be reached"
        if isinstance(error.os_error, NotPublic):
            reason = "is not a public address; send the image as a data: URL, or start with --nolan-allow-hosts"
        raise Refusal("image_url", f"the image's host {shown(error.host)} {reason}") from None
    except aiohttp.ClientError as error:
        raise Refusal("image_url", f"the image could not be downloaded ({type(error).__name__})") from None
    raise Refusal("image_url", f"the image's URL redirects more than {MAX_REDIRECTS} times")
