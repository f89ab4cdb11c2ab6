"""The server against the paper's two-pass loop, and NoLan against `off`, side by side in one run.

uv run python -m benchmarks.serving [MODEL] [--rounds 3] [--chart speed.svg] [nolan serve flags]
"""

import argparse
import json
import random
import resource
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks.support import sides
from benchmarks.support.chart import bar_chart
from benchmarks.support.server import SMOL, Server, processor
from benchmarks.support.spread import LEGEND, spread
from benchmarks.support.two_pass import TwoPass
from benchmarks.support.workloads import WORKLOADS, Job
from nolan_vllm.cpu import memory

Side = Callable[[list[Job]], list[list[int]]]

# For each workload: the loops that it is compared with, and how often a round repeats the two quick server sides.
PLAN = {
    "8 captions": (("loop", "batched loop", "packed loop"), 4),
    "POPE": (("loop", "batched loop"), 5),
    "1 caption": (("loop", "packed loop"), 15),
    "mixed": (("batched loop",), 2),
    "1 question": ((), 20),
}


def timed(side: Side, jobs: list[Job]) -> tuple[float, list[list[int]]]:
    started = time.perf_counter()
    tokens = side(jobs)
    return time.perf_counter() - started, tokens


class Run:
    def __init__(self, contestants: dict[str, Side], rng: random.Random) -> None:
        self.sides, self.rng = contestants, rng
        self.ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.compared = self.equal = 0

    def round(self, workload: str) -> None:
        loops, repeats = PLAN[workload]
        for repeat in range(repeats):
            # The loops keep no cache, so they get NoLan's images. `off` shares the server, so it gets others.
            jobs = WORKLOADS[workload](self.rng)
            others = [
                replace(job, image=new.image) for job, new in zip(jobs, WORKLOADS[workload](self.rng), strict=True)
            ]
            names = ["nolan", "off", *(name for name in loops if name in self.sides and not repeat)]
            self.rng.shuffle(names)
            results = {name: timed(self.sides[name], others if name == "off" else jobs) for name in names}
            ours, tokens = results["nolan"]
            for name, (seconds, theirs) in results.items():
                self.seconds[workload, name].append(seconds)
                if name == "off":
                    self.ratios[workload, "NoLan's time over off"].append(ours / seconds)
                elif name != "nolan":
                    self.ratios[workload, f"speed over the {name}"].append(seconds / ours)
                    self.compared += len(jobs)
                    self.equal += sum(a == b for a, b in zip(tokens, theirs, strict=True))

    def print(self) -> None:
        for title, table in (("Seconds", self.seconds), ("Ratios", self.ratios)):
            print(f"\n{title}: {LEGEND}")
            for (workload, name), values in sorted(table.items()):
                print(f"  {workload:11} {name:30} {spread(values)}")
        print(f"\n{self.equal} of {self.compared} answers equal the loop's, token for token.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=SMOL)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=PLAN, default=list(PLAN))
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--mm-processor-kwargs", help="JSON, for every side. Default: one tile for SmolVLM.")
    parser.add_argument("--chart", type=Path, help="write the speed-ups here as SVG")
    args, flags = parser.parse_known_args()
    tiles = args.mm_processor_kwargs or json.dumps({"do_image_splitting": False} if "SmolVLM" in args.model else {})
    device = "cuda" if torch.cuda.is_available() else "cpu"

    started = time.perf_counter()
    with Server(args.model, "--dtype", args.dtype, "--mm-processor-kwargs", tiles, *flags) as server:
        print(
            f"{args.model}, {args.dtype}, {device}, {processor()}. It started in {time.perf_counter() - started:.0f} s."
        )
        memory.keep_freed()  # as the server does. Without it the batched loop spends half its time paging
        loop = TwoPass(args.model, getattr(torch, args.dtype), device, **json.loads(tiles))
        contestants: dict[str, Side] = {
            "nolan": partial(sides.over_http, server, "plus"),
            "off": partial(sides.over_http, server, "off"),
            "loop": partial(sides.in_loop, loop, 1),
            "batched loop": partial(sides.in_loop, loop, sides.BATCH),
        }
        if device == "cpu":
            contestants["packed loop"] = partial(sides.in_loop, sides.with_packed_weights(loop), 1)
        run = Run(contestants, random.Random(0))
        for side in contestants.values():
            side(WORKLOADS["1 question"](run.rng))  # warm-up
        for _ in range(args.rounds):
            for workload in args.workloads:
                run.round(workload)
        run.print()
        loops = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"Peak host memory: the server {server.peak_gib():.1f} GiB, the loops' process {loops:.1f} GiB.")
    if args.chart:
        speeds = {
            f"{work}: {name.removeprefix('speed ')}": v for (work, name), v in run.ratios.items() if "speed" in name
        }
        args.chart.write_text(bar_chart("The server's speed with NoLan, as a multiple", dict(sorted(speeds.items()))))


if __name__ == "__main__":
    main()
