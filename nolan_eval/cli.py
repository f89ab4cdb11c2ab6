"""`nolan eval`: read the questions, collect the answers, analyse them and report."""

import asyncio
import re
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from nolan_client.errors import Problem
from nolan_client.terminal import note
from nolan_eval import results
from nolan_eval.answers.client import Client
from nolan_eval.answers.collect import Request, collect, plan, resolve
from nolan_eval.answers.journal import Journal
from nolan_eval.arms import with_controls, with_fix
from nolan_eval.options import build_parser
from nolan_eval.report import page, terminal
from nolan_eval.results import Answer, Item, Results, Setup
from nolan_eval.scores.analysis import Analysis
from nolan_eval.scores.matching import without_thinking
from nolan_eval.tasks import Task

INCOMPLETE, BAD_INPUT, INTERRUPTED = 1, 2, 130


def _item(task: Task, row: list[Request], journal: Journal, failures: dict[str, str]) -> Item:
    item = Item(question=row[0].question, answers={}, failures={})
    for request in row:
        if request.key in failures:
            item.failures[request.arm.name] = failures[request.key]
        else:
            text = without_thinking(journal.answers[request.key])
            if request.arm.cut and (fixed := next((each for each in item.answers.values() if each.checked), None)):
                text = "".join(re.findall(r"\s*\S+", text)[: len(fixed.text.split())])
            judged = task.judge(item.question, text)._asdict()
            item.answers[request.arm.name] = Answer(text=text, checked=journal.checked[request.key], **judged)
    return item


async def _evaluate(args: Namespace) -> Results:
    task = args.load(args)
    args.url = args.url if "://" in args.url else f"http://{args.url}"
    client = Client(args, args.timeout, args.retries)
    async with client.sdk:
        model = model_now = await client.model(args.model)
        settings = await resolve(client, model, args.modes or [None], sorted(args.gammas or [None]), args.cutoff)
        arms = [arm for arm in with_controls(settings, args.decoding) if not (args.greedy_only and arm.sampled)]
        arms = with_fix(arms) if vars(args).get("check") else arms
        args.out.mkdir(parents=True, exist_ok=True)
        journal = Journal(args.out / "answers.jsonl")
        rows = plan(task, arms, model, args.max_tokens, args.seed)
        failures = await collect(client, [request for row in rows for request in row], journal, args.concurrency)
        with suppress(Problem):  # a server that is gone has failed its requests, and the report says so
            model_now = await client.model(model.id)
    if model_now.fingerprint != model.fingerprint:
        raise Problem("the server's model or settings changed during the run; run it again with another --out")
    items = [_item(task, row, journal, failures) for row in rows]
    return Analysis(task, arms, items).results(Setup(model=model.id, max_tokens=args.max_tokens, seed=args.seed))


def _write(path: Path, text: str) -> None:
    """Whole or not at all."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
    note(f"Wrote {path}")


def _run(args: Namespace) -> int:
    if args.command == "report":
        path, found = args.file, results.load(args.file)
    else:
        path, found = args.out / f"{args.command}.json", asyncio.run(_evaluate(args))
        _write(path, found.model_dump_json(indent=1))
    _write(path.with_suffix(".html"), page.render(found))
    print(terminal.render(found))
    return INCOMPLETE if found.failed else 0


def main(argv: list[str]) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = _run(build_parser().parse_args(argv))
    except (Problem, OSError) as error:
        note(f"nolan eval: {error}")
        status = BAD_INPUT
    except KeyboardInterrupt:
        print("nolan eval: interrupted; the same command resumes the run", file=sys.stderr)
        status = INTERRUPTED
    sys.exit(status)
