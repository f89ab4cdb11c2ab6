"""`nolan serve`: `vllm serve` with NoLan's parts in place and safer defaults."""

import os
import sys
from importlib.metadata import entry_points

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    # Longer than any common load balancer keeps an idle connection, so that it never reuses one that we are closing.
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "620",
}
DEFAULTS = {"model": DEFAULT_MODEL, "host": "127.0.0.1", "shutdown_timeout": 60, "mm_processor_cache_gb": 0.5}


def _prepare_environment() -> None:
    """vLLM reads these as it is imported."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    os.environ["VLLM_USE_RUST_FRONTEND"] = "0"
    # Routes load only if VLLM_PLUGINS names them, and once it is set, so do all the plugins that load by default.
    groups = [group for group in entry_points().groups if group.startswith("vllm.") and "endpoint" not in group]
    usual = ",".join(entry.name for group in groups for entry in entry_points(group=group))
    os.environ["VLLM_PLUGINS"] = f"{os.environ.get('VLLM_PLUGINS', usual)},nolan,nolan_cpu,nolan_models"


def main(argv: list[str]) -> None:
    _prepare_environment()

    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.common.startup import cli_env_setup
    from vllm.logger import configure_logging_from_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    from nolan_server import options
    from nolan_server.middleware import access
    from nolan_vllm.config import ROUTES_PLUGIN, SCHEDULER, WORKER_EXTENSION
    from nolan_vllm.errors import SetupError

    cli_env_setup()
    command, parser = ServeSubcommand(), FlexibleArgumentParser(prog="nolan")
    serve = command.subparser_init(parser.add_subparsers(dest="subparser"))
    serve.usage = "nolan serve [MODEL] [options]"
    serve.description = f"Serve MODEL (default: {DEFAULT_MODEL}) with NoLan. For NoLan's own flags: --help=NoLan"
    serve.set_defaults(scheduler_cls=SCHEDULER, worker_extension_cls=WORKER_EXTENSION, **DEFAULTS)
    options.add_flags(serve)
    args = parser.parse_args(["serve", *argv])
    options.export(args)
    configure_logging_from_args(args)
    command.validate(args)
    try:
        # Fail before the model loads. vLLM would log a plugin that does not import, and go on without it.
        access.check_exposure(args, options.load())
        if not (routes := entry_points(group="vllm.endpoint_plugins", name=ROUTES_PLUGIN)):
            raise SetupError("NoLan cannot start without its routes. Install nolan-vllm, which declares them.")
        routes[ROUTES_PLUGIN].load()
        if args.grpc:
            raise SetupError("NoLan cannot run with --grpc: its routes are HTTP.")
        command.cmd(args)
    except SetupError as error:
        sys.exit(f"nolan serve: {error}")
