"""The `nolan` command. Each subcommand imports what it needs, as vLLM alone takes seconds to load."""

import argparse
import gc
import sys
from importlib import import_module
from importlib.metadata import version

# Looking for garbage takes a fifth of the time of vLLM's imports. The engine's process imports this file first too.
gc.set_threshold(50_000)

COMMANDS = {
    "serve": ("nolan_server.cli.serve", "start the server; takes the flags of `vllm serve`"),
    "doctor": ("nolan_server.cli.doctor", "prove that NoLan is exact on this machine; takes the same flags"),
    "eval": ("nolan_eval.cli", "measure whether NoLan helps a served model"),
    "ask": ("nolan_client.ask", "ask a running server about an image"),
    "batch": ("nolan_client.batch.cli", "answer a folder of images, or a batch file, into one file"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="nolan", description="Vision-language models that trust the image.")
    parser.add_argument("--version", action="version", version=version("nolan-vllm"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    module, _ = COMMANDS[parser.parse_args(sys.argv[1:2]).command]
    import_module(module).main(sys.argv[2:])
