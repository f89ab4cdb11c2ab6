"""The command line of `nolan eval`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from math import inf
from pathlib import Path

from nolan_client.connection import add_flags
from nolan_eval.inputs.files import Files
from nolan_eval.tasks import chair, extraction, mme, pope, questions, transcription


def _number(kind: Callable[[str], float], low: float, high: float = inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high or value == inf:
            raise ArgumentTypeError(f"must be {f'at least {low}' if high == inf else f'{low} to {high}'}, got {text}")
        return value

    return number


def _add_shared(parser: ArgumentParser, max_tokens: int, limit: int | None = None) -> None:
    count = _number(int, 1)
    add = parser.add_argument_group("what to compare; plain decoding runs too").add_argument
    add("--modes", nargs="+", metavar="MODE", help="NoLan modes (default: the server's)")
    add("--gammas", nargs="+", type=_number(float, 0), metavar="GAMMA", help="sweep these (default: each mode's own)")
    add("--cutoff", type=_number(float, 0, 1), help="0 gives the paper's exact rule (default: the server's)")
    both = ["greedy", "sampled"]
    add("--decoding", nargs="+", choices=both, default=both, help="sampled is at temperature 1 (default: both)")
    add("--greedy-only", action="store_true", help="leave out all sampled arms, the two controls too")
    add = parser.add_argument_group("the run").add_argument
    add("--limit", type=count, default=limit, metavar="N", help=f"images from each part (default: {limit or 'all'})")
    add("--max-tokens", type=count, default=max_tokens, metavar="N", help="for each answer (default: %(default)s)")
    add("--seed", type=int, default=0, help="for sampling (default: 0)")
    add("--out", type=Path, default=Path("nolan-eval"), metavar="DIR", help="resumed if there (default: nolan-eval)")
    add = parser.add_argument_group("the server").add_argument
    add_flags(add)
    add("--concurrency", type=count, default=16, metavar="N", help="requests at a time (default: 16)")
    add("--retries", type=_number(int, 0), default=8, metavar="N", help="for each request (default: 8)")
    add("--timeout", type=_number(float, 1), default=600, metavar="SECONDS", help="for each try (default: 600)")


def _add_suffix(parser: ArgumentParser, suffix: str) -> None:
    parser.add_argument("--suffix", default=suffix, metavar="TEXT", help="ends each question (default: %(default)r)")


def _add_files(parser: ArgumentParser, suffix: str, max_tokens: int) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="JSONL or CSV: image, question, answer")
    parser.add_argument("--images", type=Path, metavar="DIR", help="where the images are (default: beside each file)")
    _add_suffix(parser, suffix)
    _add_shared(parser, max_tokens)


def _add_chair(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", type=Path, required=True, metavar="DIR", help="where the images are")
    add("--objects", type=Path, required=True, metavar="FILE", help="COCO's instances, or {file name: [category]}")
    add("--captions", type=Path, metavar="FILE", help="COCO's captions, or {file name: [caption]}; adds to the truth")
    add("--synonyms", type=Path, metavar="FILE", help="such as CHAIR's synonyms.txt (default: the labels' own words)")
    add("--prompt", default="Describe this image in detail.", metavar="TEXT", help="(default: %(default)r)")
    add("--check", action="store_true", help="also run each NoLan arm with fix, and score the check's verdicts")
    _add_shared(parser, max_tokens=512, limit=500)


def _add_tolerance(parser: ArgumentParser) -> None:
    summary = "a number may be off by this share; ChartQA allows 0.05 (default: 0)"
    parser.add_argument("--tolerance", type=_number(float, 0, 1), default=0, metavar="SHARE", help=summary)


def _files(args: Namespace) -> Files:
    return Files(args.files, args.images, args.suffix, args.limit)


def build_parser() -> ArgumentParser:
    """Each task's parser sets `load`, which reads its files."""
    parser = ArgumentParser(prog="nolan eval", description="Measure whether NoLan helps a served model.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, load: object) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(load=load)
        return added

    added = command("questions", "your own questions", lambda a: questions.load(_files(a), a.tolerance))
    _add_files(added, "Answer with a single word or phrase.", max_tokens=16)
    _add_tolerance(added)
    added = command("transcription", "reading the text in images", lambda a: transcription.load(_files(a)))
    _add_files(added, "", max_tokens=512)
    added = command("extraction", "filling in a schema", lambda a: extraction.load(_files(a), a.schema, a.tolerance))
    added.add_argument("--schema", type=Path, required=True, metavar="FILE", help="a JSON schema")
    _add_files(added, "", max_tokens=512)
    _add_tolerance(added)
    added = command(
        "chair",
        "invented objects in captions",
        lambda a: chair.load(a.images, a.objects, a.captions, a.synonyms, a.prompt, a.limit),
    )
    _add_chair(added)
    added = command("pope", "yes-or-no questions on objects", lambda a: pope.load(_files(a)))
    _add_files(added, "Answer yes or no.", max_tokens=6)
    added = command("mme", "MME's hallucination subset", lambda a: mme.load(a.folder, a.suffix, a.limit))
    added.add_argument("folder", type=Path, help="the release's folder, which holds one folder a subtask")
    _add_suffix(added, "")
    _add_shared(added, max_tokens=4)
    added = command("report", "print a results file and write its HTML page again", None)
    added.add_argument("file", type=Path, help="the JSON file of a run")
    return parser
