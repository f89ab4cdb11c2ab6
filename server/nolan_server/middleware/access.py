"""Who may use the server."""

import ipaddress
import re
from argparse import Namespace
from fnmatch import fnmatchcase

from starlette.datastructures import Headers
from starlette.routing import get_route_path
from starlette.types import ASGIApp, Receive, Scope, Send
from vllm import envs
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware

from nolan_server.errors import error_response
from nolan_server.options import Options
from nolan_vllm.errors import SetupError, shown

OPEN_PATHS = ("/health", "/ready", "/metrics", "/docs", "/openapi.json", "/", "")  # the last: a prefix with no slash
OPEN_FOLDERS = ("/playground/", "/static/")
# Names that nobody can register, so no web page can point them here: an address, one word, or a private ending.
PRIVATE_NAME = re.compile(r"[\d.]+|\[.*\]|[^.]*|.*\.(localhost|local|internal|svc|home\.arpa)")


def api_keys(args: Namespace) -> list[str]:
    return [key for key in args.api_key or [envs.VLLM_API_KEY] if key]


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_exposure(args: Namespace, options: Options) -> None:
    if not (args.uds or is_loopback(args.host) or api_keys(args) or options.allow_no_key):
        raise SetupError(
            f"anyone who can reach {args.host or 'this machine'} could use the server. Set VLLM_API_KEY, or bind "
            "--host 127.0.0.1, or pass --nolan-allow-no-key (NOLAN_ALLOW_NO_KEY=1) if the network guards it."
        )


class RequireKey(AuthenticationMiddleware):
    """vLLM's guards a list of paths. This guards all but a list, so that a new route is guarded from its first day."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            path, headers = get_route_path(scope), Headers(scope=scope)
            anthropic = Headers({"Authorization": f"Bearer {headers.get('x-api-key', '')}"})
            if not (
                path in OPEN_PATHS or path.startswith(OPEN_FOLDERS) or any(map(self.verify_token, (headers, anthropic)))
            ):
                response = error_response(401, "the API key is missing or wrong; send it as Authorization: Bearer KEY")
                response.headers["WWW-Authenticate"] = "Bearer"
                return await response(scope, receive, send)
        await self.app(scope, receive, send)


class RequireKnownHost:
    """For a server with no key. Any web page could reach it, by pointing a name of its own at this address."""

    def __init__(self, app: ASGIApp, names: str) -> None:
        self.app, self.names = app, [name.strip().lower() for name in names.split(",")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and get_route_path(scope) not in ("/health", "/ready"):
            name = re.sub(r":\d*$", "", Headers(scope=scope).get("host", "").lower())
            if not (PRIVATE_NAME.fullmatch(name) or any(fnmatchcase(name, known) for known in self.names)):
                advice = "set VLLM_API_KEY, or name it in --nolan-server-names"
                response = error_response(403, f"a server with no key does not answer as {shown(name)}; {advice}")
                return await response(scope, receive, send)
        await self.app(scope, receive, send)
