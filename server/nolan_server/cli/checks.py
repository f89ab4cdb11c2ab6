"""What stops the server before the model loads, with one line that says why."""

from argparse import Namespace
from importlib.metadata import entry_points

from vllm.entrypoints.launchers.launcher import create_server_socket
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.utils.import_utils import import_pynvml

from nolan_server.middleware.access import check_exposure
from nolan_server.options import Options
from nolan_vllm.config import ROUTES_PLUGIN
from nolan_vllm.errors import SetupError

logger = init_logger("vllm.nolan")  # under vLLM's name, to get its handlers


def _why_no_gpu() -> str:
    nvml = import_pynvml()
    try:
        nvml.nvmlInit()
        return f"NVIDIA's driver lists {nvml.nvmlDeviceGetCount()} devices, and vLLM uses none"
    except nvml.NVMLError as error:
        return f"NVIDIA's driver: {error}"


def check_device(options: Options) -> None:
    if not current_platform.is_cpu():
        return
    if options.require_gpu:
        raise SetupError(
            f"no GPU was found ({_why_no_gpu()}). Check the driver, and that the container was given a GPU. "
            "To serve on the CPU instead, set NOLAN_REQUIRE_GPU=0."
        )
    logger.warning_once("No GPU was found (%s), so the model runs on the CPU.", _why_no_gpu())


def check_start(args: Namespace, options: Options) -> None:
    check_exposure(args, options)
    # vLLM would log a plugin that does not import, and go on without it.
    if not (routes := entry_points(group="vllm.endpoint_plugins", name=ROUTES_PLUGIN)):
        raise SetupError("NoLan cannot start without its routes. Install nolan-vllm, which declares them.")
    routes[ROUTES_PLUGIN].load()
    if args.grpc:
        raise SetupError("NoLan cannot run with --grpc: its routes are HTTP.")
    if not (args.uds or args.headless):
        try:
            create_server_socket((args.host or "", args.port), reuse_port=False).close()
        except (OSError, OverflowError) as error:
            raise SetupError(
                f"cannot listen on {args.host}:{args.port} ({error}); pick another --port or --host"
            ) from None
    check_device(options)
