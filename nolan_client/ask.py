"""`nolan ask`: the playground in a terminal."""

import argparse
import asyncio
import json
import sys
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import openai
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from nolan_client.connection import (
    USUAL,
    Connection,
    add_decoding_flags,
    add_flags,
    data_url,
    decoding_fields,
    question,
)
from nolan_client.errors import Problem
from nolan_client.terminal import printable

# Where each shade begins, in nats, as in the playground. Each sets both colours, to suit dark and light terminals.
SHADES = {
    0: "",
    0.2: "color(16) on color(195)",
    0.5: "color(16) on color(158)",
    1: "color(16) on color(79)",
    2: "color(231) on color(29)",
}
TITLES = {"off": "Plain decoding", "nolan": "With NoLan"}
HINT = "Low divergence is a hint, not a verdict."
# What the answer's prediction is compared with, in the modes where that is not the text alone.
COMPARED = {"vcd": "a noisy copy of the image", "icd": "the image and a misleading instruction"}
MARKS = {True: "green underline", False: "bold red strike", None: "dim underline"}


@dataclass
class Answer:
    text: str = ""
    finish_reason: str | None = None
    mode: str | None = None
    gamma: float | None = None
    cutoff: float | None = None
    tokens: list[dict[str, Any]] = field(default_factory=list)
    check: str | None = None
    objects: list[dict[str, Any]] = field(default_factory=list)
    removed: list[dict[str, Any]] = field(default_factory=list)
    unchecked: list[dict[str, Any]] = field(default_factory=list)

    def add(self, choice: dict[str, Any]) -> None:
        report = choice["nolan"]
        self.text += choice["delta"].get("content") or ""
        self.finish_reason = choice.get("finish_reason")
        self.mode, self.gamma, self.cutoff = report["mode"], report["gamma"], report["cutoff"]
        self.check = report.get("check")
        for name in ("tokens", "objects", "removed", "unchecked"):
            getattr(self, name).extend(report.get(name, ()))

    def notes(self) -> list[str]:
        """What the check found, in words."""
        absent = ", ".join(dict.fromkeys(each["name"] for each in self.objects if each["supported"] is False))
        reasons = ", ".join(dict.fromkeys(each["reason"] for each in self.unchecked))
        notes = [f"Not found in the image: {absent}"] * bool(absent) + [f"Not all checked: {reasons}"] * bool(reasons)
        return [printable(note) for note in (*notes, *(f"Held back: {each['text']}" for each in self.removed))]

    def pieces(self) -> Iterator[tuple[str, float]]:
        """The text, cut up by divergence. The trace also has tokens that the text lacks, such as the last."""
        rest = self.text.strip()
        for entry in self.tokens:
            if (token := entry["token"].strip()) and rest.lstrip().startswith(token):
                gap, _, rest = rest.partition(token)
                yield from ((gap, 0), (token, entry["divergence"] or 0))
        yield rest, 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nolan ask",
        description="Ask a running server about an image. A terminal shows plain decoding beside NoLan, shaded by "
        "how much the image mattered. A pipe gets NoLan's answer as plain text.",
    )
    add = parser.add_argument
    add("image", metavar="IMAGE", help="a file, an http(s) address for the server to fetch, or - for standard input")
    add("question", metavar="QUESTION")
    add_flags(add)
    add_decoding_flags(add)
    add("--compare", action=argparse.BooleanOptionalAction, help="also decode plainly (default: on a terminal)")
    add("--json", action="store_true", help="print JSON, with each token's figures")
    return parser


def _image_url(source: str) -> str:
    if source.startswith(("http://", "https://")):
        return source
    try:
        data = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise Problem(f"cannot read {source}: {error.strerror}") from None
    if not data:
        raise Problem(f"{'standard input' if source == '-' else source} is empty")
    return data_url(data, source)


def _bodies(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The request for each side."""
    messages = question(_image_url(args.image), args.question)
    body = USUAL | decoding_fields(args) | {"messages": messages, "stream": True, "nolan_trace": True}
    # The plain side shows what the model says unaided, so it is never edited.
    plain = {"nolan_mode": "off", "nolan_check": "flag" if args.check in ("flag", "fix") else "off"}
    return ({"off": body | plain} if args.compare else {}) | {"nolan": body}


async def _receive(server: Connection, body: dict[str, Any], answer: Answer) -> None:
    async for chunk in await server.chat(body):
        for choice in chunk["choices"]:
            if "nolan" not in choice:
                raise Problem("this server does not decode with NoLan. Check --url.")
            answer.add(choice)
    if answer.finish_reason in (None, "abort"):
        raise Problem("the answer broke off before its end")


async def _ask(args: argparse.Namespace, bodies: dict[str, dict[str, Any]], answers: dict[str, Answer]) -> None:
    server = Connection(args, timeout=None, retries=0)  # a queue or a CPU can hold the first token for minutes
    try:
        async with server.sdk:
            await asyncio.gather(*(_receive(server, body, answers[side]) for side, body in bodies.items()))
    except openai.APIError as error:
        raise Problem(server.describe(error)) from None


def _shaded(text: str, divergence: float) -> Text:
    return Text(printable(text), list(SHADES.values())[bisect_right(list(SHADES), divergence) - 1])


def _marked(answer: Answer) -> Text:
    text, done = Text(), 0
    for each in answer.objects:
        text.append(printable(answer.text[done : each["start"]]))
        text.append(printable(answer.text[each["start"] : each["end"]]), MARKS[each["supported"]])
        done = each["end"]
    return text.append(printable(answer.text[done:]))


def _heading(side: str, answer: Answer) -> Text:
    applied = f"{answer.mode}, gamma {answer.gamma:g}, cutoff {answer.cutoff:g}" if answer.gamma else answer.mode
    return Text.assemble((TITLES[side], "bold"), (printable(f"  {applied or '...'}"), "dim"))


def _view(answers: dict[str, Answer]) -> Group:
    table = Table.grid(padding=(0, 3), expand=True)
    for _ in answers:
        table.add_column(ratio=1, overflow="fold")
    table.add_row(*(_heading(side, answer) for side, answer in answers.items()))
    if answers["nolan"].check in ("flag", "fix"):
        table.add_row(*map(_marked, answers.values()))
        table.add_row(*(Text("".join(f"\n{note}" for note in each.notes()), "dim") for each in answers.values()))
        return Group(table)
    table.add_row(*(Text.assemble(*(_shaded(*piece) for piece in each.pieces())) for each in answers.values()))
    steps = (_shaded(f" {floor:g}+ ", floor) for floor in SHADES)
    compared = f"How far each prediction is from one made with {COMPARED.get(answers['nolan'].mode or '', 'no image')}"
    legend = Text.assemble((f"{compared} (divergence, in nats): ", "dim"), *steps)
    return Group(table, "", legend, Text(HINT, "dim"))


def _plain(answers: dict[str, Answer]) -> str:
    texts = {side: printable(answer.text.strip()) for side, answer in answers.items()}
    if len(texts) == 1:
        return texts["nolan"]
    return "\n\n".join(f"{_heading(side, answers[side])}\n{text}" for side, text in texts.items())


def _run(args: argparse.Namespace) -> None:
    console = Console()
    live = console.is_terminal and not args.json
    args.compare = live if args.compare is None else args.compare
    bodies = _bodies(args)
    answers = {side: Answer() for side in bodies}
    if live:
        try:
            with Live(console=console, get_renderable=lambda: _view(answers), transient=True, refresh_per_second=10):
                asyncio.run(_ask(args, bodies, answers))
        finally:
            if any(answer.tokens for answer in answers.values()):
                console.print(_view(answers))
    else:
        asyncio.run(_ask(args, bodies, answers))
        print(json.dumps({side: asdict(answer) for side, answer in answers.items()}) if args.json else _plain(answers))
        for note in () if args.json else answers["nolan"].notes():
            print(f"nolan ask: {note}", file=sys.stderr)
    if any(answer.finish_reason == "length" for answer in answers.values()):
        print("nolan ask: an answer was cut off at the token limit; see --max-tokens", file=sys.stderr)


def main(argv: list[str]) -> None:
    try:
        _run(_parser().parse_args(argv))
    except Problem as error:
        sys.exit(f"nolan ask: {printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
