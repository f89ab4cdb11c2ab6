"""`nolan serve`: `vllm serve` with NoLan's parts in place and safer defaults."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from traceback import walk_tb

from pydantic import ValidationError

from nolan_vllm.cpu import OPENMP

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    # Longer than any common load balancer keeps an idle connection, so that it never reuses one that we are closing.
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "620",
} | OPENMP
DEFAULTS = {"model": DEFAULT_MODEL, "host": "127.0.0.1", "shutdown_timeout": 60, "mm_processor_cache_gb": 0.5}
DEFAULTS |= {"enable_offline_docs": True}


def _prepare_environment() -> None:
    """vLLM reads these as it is imported."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    os.environ["VLLM_USE_RUST_FRONTEND"] = "0"
    # Routes load only if VLLM_PLUGINS names them, and once it is set, so do all the plugins that load by default.
    groups = [group for group in entry_points().groups if group.startswith("vllm.") and "endpoint" not in group]
    usual = ",".join(entry.name for group in groups for entry in entry_points(group=group))
    os.environ["VLLM_PLUGINS"] = f"{os.environ.get('VLLM_PLUGINS', usual)},nolan,nolan_cpu,nolan_models"


def parse(argv: list[str], name: str, description: str) -> Namespace:
    """The flags of `vllm serve` and ours, which go into the environment."""
    _prepare_environment()

    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.common.startup import cli_env_setup
    from vllm.logger import configure_logging_from_args
    from vllm.platforms import current_platform
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    from nolan_server import options
    from nolan_vllm.config import SCHEDULER, WORKER_EXTENSION

    if current_platform.is_cpu():  # the engine then has our imports, which are a third of a start
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    cli_env_setup()
    command, parser = ServeSubcommand(), FlexibleArgumentParser(prog="nolan")
    serve = command.subparser_init(parser.add_subparsers(dest="subparser"))
    serve.usage, serve.description = f"nolan {name} [MODEL] [options]", description
    serve.set_defaults(scheduler_cls=SCHEDULER, worker_extension_cls=WORKER_EXTENSION, **DEFAULTS)
    options.add_flags(serve)
    args = parser.parse_args(["serve", *argv])
    options.export(args)
    configure_logging_from_args(args)
    command.validate(args)
    return args


@contextmanager
def failing_in_one_line(name: str, args: Namespace) -> Iterator[None]:
    from nolan_vllm.errors import SetupError

    try:
        yield
    except SetupError as error:
        sys.exit(f"nolan {name}: {error}")
    except (OSError, ValueError) as error:
        if not any(frame.f_code.co_name == "create_engine_config" for frame, _ in walk_tb(error.__traceback__)):
            raise
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        model = args.model_tag or args.model
        sys.exit(f"nolan {name}: cannot load {model} as configured: {' '.join(reason.split())}")


def main(argv: list[str]) -> None:
    about = f"Serve MODEL (default: {DEFAULT_MODEL}) with NoLan. For NoLan's own flags: --help=NoLan"
    args = parse(argv, "serve", about)

    from vllm.entrypoints.cli.serve import ServeSubcommand

    from nolan_server import options
    from nolan_server.cli.checks import check_start

    with failing_in_one_line("serve", args):
        check_start(args, options.load())
        ServeSubcommand.cmd(args)
