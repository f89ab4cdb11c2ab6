"""What the server serves, and whether it is ready."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from vllm.entrypoints.serve.engine.protocol import ModelList

from nolan_server.routes.generating import KEY
from nolan_vllm.method.modes import MODES

router = APIRouter()


@router.get("/v1/models", dependencies=[KEY])
async def models(raw_request: Request) -> ModelList:
    """Each model, then its name with each suffix."""
    listing = await raw_request.app.state.openai_serving_models.show_available_models()
    for card in listing.data:
        card.fingerprint = raw_request.app.state.nolan_fingerprints.of(card.id)
    listing.data += [
        card.model_copy(update={"id": f"{card.id}:{mode}", "parent": card.id})
        for card in listing.data
        for mode in (*MODES, "fix")
    ]
    return listing


@router.get("/ready", responses={503: {"description": "Shutting down, or the engine has died."}})
async def ready(raw_request: Request) -> Response:
    """Whether this server takes traffic."""
    state = raw_request.app.state
    is_ready = not (state.draining or state.engine_client.errored)
    return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)
