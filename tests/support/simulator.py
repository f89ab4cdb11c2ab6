"""vLLM's real engine step, scheduler and KV manager, around a fake model.

Each fake KV cell holds a hash of the tokens up to it, and is read back through the block table. So a wrong position,
a stale block or a prior at the wrong token shows at once.

    uv run python -m tests.support.simulator 20000          # that many seeded workloads
    uv run python -m tests.support.simulator --queue 10000  # time a burst of that many requests
"""

import argparse
import random
import time
from collections import Counter, deque
from concurrent.futures import Future
from copy import copy
from functools import cache
from queue import Queue
from types import SimpleNamespace
from unittest.mock import patch

import torch
from vllm import EngineArgs
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.engine.core import EngineCore
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import RequestStatus

from benchmarks.support.server import SMOL
from nolan_vllm.config import OFFLINE, SCHEDULER, WORKER_EXTENSION
from nolan_vllm.messages.roles import Primary, Prior, role_of
from nolan_vllm.scheduler.scheduler import AsyncPairScheduler, PairScheduler
from tests.support.workloads import (
    IMAGE_TOKENS,
    Engine,
    chain,
    next_token,
    overtaking,
    random_engine,
    random_jobs,
    with_images,
    with_options,
)


def done(value):
    (future := Future()).set_result(value)
    return future


class FakeExecutor:
    """Keeps what the runner keeps: each sequence's tokens and blocks, and each prior's latest logits."""

    def __init__(self, engine):
        self.engine, self.cells, self.sequences, self.priors = engine, {}, {}, {}

    def execute_model(self, step, non_block):
        for key in step.finished_req_ids | step.preempted_req_ids:
            if (gone := self.sequences.pop(key, None)) and isinstance(gone.role, Prior):
                del self.priors[gone.role.primary_id]
        for new in step.scheduled_new_reqs:
            self.sequences[new.req_id] = sequence = SimpleNamespace(
                hashes=chain(with_images(new.prefill_token_ids, new.mm_features)),
                prompt=len(new.prompt_token_ids),
                computed=new.num_computed_tokens,
                blocks=[list(blocks) for blocks in new.block_ids],
                role=role_of(new.sampling_params),
                logits=None,
            )
            if isinstance(sequence.role, Prior):
                self.priors[sequence.role.primary_id] = sequence
        old = step.scheduled_cached_reqs
        for key, groups in zip(old.req_ids, old.new_block_ids, strict=True):
            for blocks, more in zip(self.sequences[key].blocks, groups or (), strict=False):
                blocks += more
        for act in (self.write, self.read):
            for key, count in step.num_scheduled_tokens.items():
                act(self.sequences[key], count)
        self.keys = list(step.num_scheduled_tokens)
        return done(None if self.keys else ModelRunnerOutput([]))

    def cell(self, blocks, position):
        return blocks[position // self.engine.block_size], position % self.engine.block_size

    def write(self, sequence, count):
        assert sequence.computed + count <= len(sequence.hashes), "a sequence ran ahead of its tokens"
        for blocks in sequence.blocks:
            for position in range(sequence.computed, sequence.computed + count):
                self.cells[self.cell(blocks, position)] = sequence.hashes[position]

    def read(self, sequence, count):
        start, sequence.computed = sequence.computed, sequence.computed + count
        for blocks, window in zip(sequence.blocks, self.engine.windows, strict=True):
            for position in range(max(0, start - window + 1) if window else 0, sequence.computed):
                assert self.cells.get(self.cell(blocks, position)) == sequence.hashes[position], "a stale KV cell"
        if sequence.computed == len(sequence.hashes):
            sequence.logits = (sequence.computed - sequence.prompt, sequence.hashes[-1])

    def sample_tokens(self, grammar, non_block=False):
        samples = [key for key in self.keys if self.sequences[key].computed == len(self.sequences[key].hashes)]
        tokens = {key: [self.sample(key)] for key in samples if not isinstance(self.sequences[key].role, Prior)}
        output = ModelRunnerOutput(self.keys, [tokens.get(key, []) for key in self.keys])
        return done(output) if non_block else output

    def sample(self, key):
        pair = [self.sequences[key]]
        if isinstance(pair[0].role, Primary):
            pair.append(self.priors.get(key))
            assert pair[1] and pair[1].logits and pair[1].logits[0] == pair[0].logits[0], "an unfused token"
        token = next_token([sequence.logits[1] for sequence in pair])
        for sequence in pair:
            sequence.hashes += chain([token], sequence.hashes[-1])
        return token


@cache
def base_config():
    init_none_hash(digest)
    parts = {"scheduler_cls": SCHEDULER, "worker_extension_cls": WORKER_EXTENSION, "additional_config": {OFFLINE: True}}
    return EngineArgs(SMOL, **parts).create_engine_config()


def digest(value):
    return hash(value).to_bytes(8, signed=True)


def make_core(engine, mutation=None):
    config = copy(base_config())
    for name, values in engine.settings().items():
        setattr(config, name, part := copy(getattr(config, name)))
        vars(part).update(values)
    spec = AttentionSpec(engine.block_size, num_kv_heads=1, head_size=1, dtype=torch.float32)
    managers = [
        SlidingWindowManager.config(sliding_window=w) if w else FullAttentionManager.config() for w in engine.windows
    ]
    groups = [KVCacheGroup({str(index): spec}, manager, engine.block_size) for index, manager in enumerate(managers)]
    budget = SimpleNamespace(encoder_compute_budget=engine.encoder_tokens, encoder_cache_size=engine.encoder_tokens)
    kind = AsyncPairScheduler if engine.is_async else PairScheduler
    core, depth = EngineCore.__new__(EngineCore), config.scheduler_config.async_scheduling_depth
    with (
        patch("vllm.v1.core.sched.scheduler.MultiModalBudget", lambda *_: budget),
        patch("nolan_vllm.scheduler.scheduler.Noise", id),
    ):
        core.scheduler = type("Simulated", (kind,), mutation or {})(
            vllm_config=config,
            kv_cache_config=KVCacheConfig(engine.blocks, [], groups),
            structured_output_manager=SimpleNamespace(accept_tokens=lambda *_: True, executor=None),
            block_size=engine.block_size,
            include_finished_set=True,
            collect_stats=True,
        )
    vars(core).update(
        vllm_config=config,
        model_executor=FakeExecutor(engine),
        batch_queue=deque(maxlen=depth),
        batch_queue_size=depth,
        aborts_queue=Queue(),
        deferred_step=None,
        num_executed_steps=0,
        prefill_schedule_interval=config.scheduler_config.prefill_schedule_interval,
        **dict.fromkeys(
            ["is_mm_encoder_only", "is_pooling_model", "collect_stats", "_pp_admission", "_weight_version"]
        ),
    )
    return core


def run(engine, jobs, mutation=None):
    """Runs the jobs to their end and checks every invariant. Returns counts."""
    core, counts = make_core(engine, mutation), Counter()
    scheduler, by_id = core.scheduler, {job.id: job for job in jobs}
    hasher = get_request_block_hasher(engine.block_size, digest) if engine.prefix_caching else None
    arrivals, aborts = deque(sorted(jobs, key=lambda job: job.arrives)), {}
    for job in jobs:
        aborts.setdefault(job.aborted_at, []).append(job.id)
    step = idle = 0
    while arrivals or scheduler.has_requests() or core.batch_queue:
        while arrivals and arrivals[0].arrives <= step:
            scheduler.add_request(arrivals.popleft().request(hasher))
        for request in scheduler.finish_requests(aborts.get(step, []), RequestStatus.FINISHED_ABORTED):
            by_id[request.request_id].ended = "abort"
        outputs, _ = core.step_with_batch_queue() if engine.is_async else core.step()
        step, idle = step + 1, idle + scheduler.has_unfinished_requests()
        for batch in (outputs or {}).values():
            assert (batch.finished_requests or set()) <= by_id.keys(), "a prior is among the finished ids"
            for output in batch.outputs:
                by_id[output.request_id].take(output)
                by_id[output.request_id].ended_at = step
                idle = 0
            if stats := batch.scheduler_stats:
                counts["preemptions"] += stats.num_preempted_reqs
                seen = stats.num_running_reqs + stats.num_waiting_reqs + stats.num_skipped_waiting_reqs
                assert stats.num_waiting_reqs >= 0, "a prior is in the request counts"
                assert seen == len(scheduler.requests) - len(scheduler.by_prior), "a prior is in the request counts"
        assert idle < 400, "no request has had a token for 400 steps"
    assert not scheduler.requests, "a sequence outlived every request"
    assert not scheduler.shares.family, "a finished sequence is still remembered"
    assert scheduler.kv_cache_manager.block_pool.get_num_free_blocks() == engine.blocks - 1, "a block leaked"
    for job in jobs:
        job.check(engine)
        counts["fused tokens"] += len(job.tokens) * bool(job.prior)
    return counts + Counter(steps=step, requests=len(jobs))


def run_seed(seed, mutation=None):
    rng = random.Random(seed)
    if seed % 10 == 9:
        return run(*overtaking(rng), mutation)
    engine = random_engine(rng)
    return run(engine, random_jobs(rng, engine), mutation)


def run_seed_with_options(seed, mutation=None):
    """Requests that arrive together are one request's choices here."""
    rng = random.Random(seed)
    engine = with_options(rng, random_engine(rng))
    jobs = random_jobs(rng, engine)
    for job in jobs:
        job.family = job.id.partition("_")[2]
    return run(engine, jobs, mutation)


def burst(count, mutation=None):
    """Every request arrives at once, at an engine with room for 32 pairs."""
    engine = Engine(blocks=4000, slots=64, batch_tokens=256, encoder_tokens=64 * IMAGE_TOKENS)
    return run(engine, random_jobs(random.Random(0), engine, count, calm=True), mutation)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--queue", action="store_true")
    args, total = parser.parse_args(), Counter(failures=0)
    base_config()
    started = time.process_time()
    for seed in range(1 if args.queue else args.count):
        try:
            total.update(burst(args.count) if args.queue else run_seed(seed) + run_seed_with_options(seed))
        except AssertionError as error:
            total["failures"] += 1
            print(f"seed {seed}: {error}")
    print(dict(total), f"in {time.process_time() - started:.1f} s of processor time")
