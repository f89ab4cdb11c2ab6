"""The last lines of a start: what runs where, and the address to open."""

import asyncio
from typing import Any

from vllm.platforms import current_platform


async def welcome(state: Any) -> None:
    while not state.server.started:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    args, options, model = state.args, state.nolan_options, state.engine_client.model_config
    host = "127.0.0.1" if args.host in (None, "0.0.0.0", "::") else f"[{args.host}]" if ":" in args.host else args.host
    address = f"unix:{args.uds}:" if args.uds else f"http{'s' * bool(args.ssl_certfile)}://{host}:{args.port}"
    decoding = options.defaults().decoding()
    lines = {
        "Model": model.served_model_name,
        "Device": f"{current_platform.device_type}, {str(model.dtype).removeprefix('torch.')}",
        "Mode": f"{decoding.mode}, gamma {decoding.gamma:g}; object check {options.check}",
        "API": f"{address}/v1",
        "Playground": f"{address}/",
    }
    print("\nNoLan is ready.", *(f"  {name:11}{text}" for name, text in lines.items()), sep="\n", flush=True)
