"""NoLan's Prometheus series. With several API processes, vLLM puts prometheus-client in its multiprocess mode."""

from prometheus_client import Counter, Histogram
from starlette.routing import get_route_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nolan_vllm.messages.statistics import TokenStatistics
from nolan_vllm.method.modes import MODES

GENERATING = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")
OUTCOMES = ("ok", "refused", "busy", "error", "aborted")
UNREAD = "none"  # the mode of a request that was refused before its fields were read

REQUESTS = Counter("nolan_requests", "Requests, by the mode applied and by how they ended.", ["mode", "outcome"])
TOKENS = Counter("nolan_tokens", "Fused tokens.", ["mode"])
CHANGED = Counter("nolan_changed_tokens", "Fused tokens whose top choice is not the primary's own.", ["mode"])
PRIOR_TOKENS = Counter("nolan_prior_tokens", "Tokens that priors computed, prompts included.", ["mode"])
CHECKED = Counter("nolan_checked_objects", "Objects that the model was asked about, each once a request.")
UNSUPPORTED = Counter("nolan_unsupported_objects", "Those of them that it did not find in the picture.")
DIVERGENCE = Histogram(
    "nolan_divergence",
    "How much the image changed the prediction of a token, in nats.",
    ["mode"],
    buckets=(0.01, 0.03, 0.1, 0.3, 0.5, 1, 2, 3, 5, 10),
)
ALPHA = Histogram(
    "nolan_alpha",
    "The weight of the contrast in a token's fusion.",
    ["mode"],
    buckets=(0.01, 0.25, 0.5, 0.8, 1, 1.2, 1.4, 1.6, 2, 4, 10),
)


def create_series() -> None:
    """A series that starts at 0 lets `rate` see its first event."""
    for mode in (*MODES, UNREAD):
        for outcome in OUTCOMES:
            REQUESTS.labels(mode, outcome)
    for mode in MODES.keys() - {"off"}:
        for metric in (TOKENS, CHANGED, PRIOR_TOKENS, DIVERGENCE, ALPHA):
            metric.labels(mode)


def observe(mode: str, statistics: list[TokenStatistics]) -> None:
    if not statistics:
        return
    TOKENS.labels(mode).inc(len(statistics))
    CHANGED.labels(mode).inc(sum(token.changed for token in statistics))
    PRIOR_TOKENS.labels(mode).inc(sum(token.prior_tokens for token in statistics))
    divergence, alpha = DIVERGENCE.labels(mode), ALPHA.labels(mode)
    for token in statistics:
        divergence.observe(token.divergence)
        alpha.observe(token.alpha)


class CountRequests:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST" or get_route_path(scope) not in GENERATING:
            return await self.app(scope, receive, send)
        state, status = scope.setdefault("state", {}), 200

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, watch)
        except Exception:
            status = 500
            raise
        finally:
            proxy = state.get("proxy")
            if status == 503:
                outcome = "busy"
            elif 400 <= status < 500:
                outcome = "refused"
            elif status >= 500 or (proxy and proxy.error):
                outcome = "error"
            else:
                outcome = "ok" if proxy and proxy.delivered else "aborted"
            REQUESTS.labels(proxy.reporter.applied.mode if proxy else UNREAD, outcome).inc()
