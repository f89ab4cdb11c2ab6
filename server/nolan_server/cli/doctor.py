"""`nolan doctor`: start the engine as configured, and print a report that is fit for a bug ticket."""

import json
import os
import platform
import sys
from dataclasses import fields
from importlib.metadata import version
from itertools import groupby
from typing import Any

from nolan_server.cli.serve import failing_in_one_line, parse

ABOUT = "Check that pairs give the figures of separate plain requests. It takes the flags of `nolan serve`."
SECRET = ("hf_token", "kv_transfer_config")  # of which the report says only that they are set


def _shown(tokenizer: Any, tokens: list[int]) -> str:
    runs = ((tokenizer.decode([token]), len(list(run))) for token, run in groupby(tokens))
    return json.dumps("".join(text * count if count < 4 else f"{text}*{count}" for text, count in runs))


def main(argv: list[str]) -> None:
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    args = parse(argv, "doctor", ABOUT)

    from vllm import EngineArgs
    from vllm.platforms import current_platform

    from nolan_server import options
    from nolan_server.cli import proof
    from nolan_server.cli.checks import check_device
    from nolan_vllm import LLM

    given, usual = EngineArgs.from_cli_args(args), EngineArgs.from_cli_args(parse([], "doctor", ABOUT))
    chosen = {
        each.name: value for each in fields(given) if (value := getattr(given, each.name)) != getattr(usual, each.name)
    }
    described = {name: "(set)" if name in SECRET else value for name, value in chosen.items() if name != "model"}
    # One engine proves the replicas of data parallelism, which are alike.
    chosen = {name: value for name, value in chosen.items() if not name.startswith("data_parallel")}
    chosen = {"async_scheduling": given.async_scheduling, **chosen, "logprobs_mode": "raw_logprobs"}
    with failing_in_one_line("doctor", args):
        check_device(settings := options.load())
        llm = LLM(**chosen | {"model": args.model_tag or args.model})
        primary, prior = proof.prompts(llm)
    model, tokenizer = llm.model_config, llm.get_tokenizer()
    tolerance, errors = proof.TOLERANCES[model.dtype], proof.largest_errors(llm)
    is_exact = all(error <= tolerance for error in errors.values())
    device = platform.machine() if current_platform.is_cpu() else current_platform.get_device_name()
    report = {
        "Versions": ", ".join(f"{name} {version(name)}" for name in ("nolan-vllm", "vllm", "torch", "transformers")),
        "Device": f"{current_platform.device_type} ({device}), {model.dtype}",
        "Model": f"{model.model} ({model.architecture})",
        "Options": described or "none",
        "Primary": _shown(tokenizer, primary),
        "Prior": _shown(tokenizer, prior),
        **{name: f"off by at most {error:.1e} nats (allowed: {tolerance:g})" for name, error in errors.items()},
        "Cost": ", ".join(f"{ratio:.2f}x {name}" for name, ratio in proof.costs(llm, settings.defaults()).items()),
        "Result": "OK: pairs equal separate plain requests"
        if is_exact
        else "MISMATCH: do not serve with these options",
    }
    print("", *(f"{name:13}{text}" for name, text in report.items()), sep="\n")
    sys.exit(0 if is_exact else 1)
