"""The command, and the loop that keeps the server full."""

import argparse
import asyncio
import sys
from pathlib import Path
from typing import Any

import openai
from tqdm import tqdm

from nolan_client.batch.jobs import BatchFile, Folder, Job, open_input
from nolan_client.batch.output import Output
from nolan_client.batch.own_server import connect
from nolan_client.connection import Connection, add_decoding_flags, add_flags, decoding_fields
from nolan_client.errors import Problem
from nolan_client.terminal import note, printable

BUSY, OF_ONE_ROW = (429, 503), (400, 404, 413, 422, 500)
PATIENCE = 600  # tries while the server is busy


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nolan batch",
        description="Answer many requests into one file. The same command resumes a run that was stopped. "
        "With no server at the default address, it starts one for the job.",
    )
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="a folder of images, or a file in OpenAI's batch format")
    add("question", nargs="?", metavar="QUESTION", help="for a folder (default: Describe this image in detail.)")
    add("--out", type=Path, required=True, metavar="FILE", help="JSONL, or CSV if it ends in .csv")
    add_flags(add)
    add_decoding_flags(add)
    add("--concurrency", type=int, default=64, metavar="N", help="requests at a time (default: %(default)s)")
    return parser


async def _reply(server: Connection, jobs: Folder | BatchFile, job: Job) -> tuple[int, Any]:
    """A fault of the whole job stops it, so that running it again retries the rest."""
    try:
        body = await asyncio.to_thread(jobs.body, job)
    except OSError as error:
        return 400, {"error": {"message": f"the file cannot be read: {error.strerror}"}}
    for _ in range(PATIENCE):
        try:
            return 200, await server.chat(body, job.path.removeprefix("/v1"))
        except openai.APIStatusError as error:
            if error.status_code not in BUSY:
                fault: Any = error.body if isinstance(error.body, dict) and "message" in error.body else None
                if not fault or error.status_code not in OF_ONE_ROW or fault.get("param") in jobs.fields:
                    raise
                return error.status_code, {"error": fault}
        await asyncio.sleep(1)
    raise Problem("the server stayed busy")


async def _run(args: argparse.Namespace) -> None:
    if args.concurrency < 1:
        raise Problem(f"--concurrency must be at least 1, got {args.concurrency}")
    jobs = open_input(args.input, args.question, fields := decoding_fields(args))
    if not (total := sum(1 for _ in jobs)):
        raise Problem(f"{args.input} has no {'images' if args.input.is_dir() else 'requests'}")
    output, failed = Output(args.out, jobs.key, jobs.columns, [args.question, fields]), 0
    left = sum(not output.has(job.name) for job in jobs)
    queue = (job for job in jobs if not output.has(job.name))

    async def work(server: Connection, progress: tqdm) -> None:
        nonlocal failed
        for job in queue:
            try:
                status, reply = await _reply(server, jobs, job)
            except openai.APIError as error:
                raise Problem(server.describe(error)) from None
            output.add(jobs.row(job, status, reply))
            failed += status != 200
            progress.update()

    if left:
        async with connect(args) as server:
            pause = 0.2 if sys.stderr.isatty() else 30
            with tqdm(total=total, initial=total - left, unit="row", mininterval=pause, smoothing=0) as progress:
                try:
                    async with asyncio.TaskGroup() as group:
                        for _ in range(args.concurrency):
                            group.create_task(work(server, progress))
                except ExceptionGroup as faults:
                    raise faults.exceptions[0] from None
    note(f"{args.out} has all {total} rows: {left} new, of which {failed} hold an error.")


def main(argv: list[str]) -> None:
    try:
        asyncio.run(_run(_parser().parse_intermixed_args(argv)))
    except (Problem, OSError) as error:
        sys.exit(f"nolan batch: {printable(str(error))}")
    except KeyboardInterrupt:
        note("nolan batch: interrupted; the same command resumes the run")
        sys.exit(130)
