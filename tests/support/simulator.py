"""vLLM's real engine step, scheduler and KV manager, around a fake model.

uv run python -m tests.support.simulator 20000          # that many seeded workloads
uv run python -m tests.support.simulator --queue 10000  # time a burst of that many requests
"""

import argparse
import logging
import random
import sys
import time
from collections import Counter, deque
from copy import copy
from functools import cache
from multiprocessing import get_context
from queue import Queue
from types import SimpleNamespace
from unittest.mock import patch

import torch
from vllm import EngineArgs
from vllm.config import KVTransferConfig
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.engine.core import EngineCore
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup
from vllm.v1.request import RequestStatus

from benchmarks.support.server import SMOL
from nolan_vllm.config import OFFLINE, SCHEDULER, WORKER_EXTENSION
from nolan_vllm.scheduler.scheduler import AsyncPairScheduler, PairScheduler
from tests.support.executor import FakeConnector, FakeExecutor
from tests.support.workloads import (
    DRAFTS,
    IMAGE_TOKENS,
    Engine,
    overtaking,
    random_engine,
    random_jobs,
    with_fleet_features,
    with_options,
)

CONNECTOR = "vllm.v1.core.sched.scheduler.KVConnectorFactory.create_connector"


@cache
def base_config(speculates=False):
    init_none_hash(digest)
    parts = {"scheduler_cls": SCHEDULER, "worker_extension_cls": WORKER_EXTENSION, "additional_config": {OFFLINE: True}}
    if speculates:
        parts["speculative_config"] = {"method": "ngram", "num_speculative_tokens": DRAFTS, "prompt_lookup_max": 2}
    return EngineArgs(SMOL, **parts).create_engine_config()


def digest(value):
    return hash(value).to_bytes(8, signed=True)


def make_core(engine, mutation=None):
    config = copy(base_config(engine.speculates))
    for name, values in engine.settings().items():
        setattr(config, name, part := copy(getattr(config, name)))
        vars(part).update(values)
    if engine.loads:
        config.kv_transfer_config = KVTransferConfig("fake", kv_role="kv_both", kv_load_failure_policy="recompute")
    spec = AttentionSpec(engine.block_size, num_kv_heads=1, head_size=1, dtype=torch.float32)
    managers = [
        SlidingWindowManager.config(sliding_window=w) if w else FullAttentionManager.config() for w in engine.windows
    ]
    groups = [KVCacheGroup({str(index): spec}, manager, engine.block_size) for index, manager in enumerate(managers)]
    budget = SimpleNamespace(encoder_compute_budget=engine.encoder_tokens, encoder_cache_size=engine.encoder_tokens)
    kind = AsyncPairScheduler if engine.is_async else PairScheduler
    core, depth = EngineCore.__new__(EngineCore), config.max_concurrent_batches
    with (
        patch("vllm.v1.core.sched.scheduler.MultiModalBudget", lambda *_: budget),
        patch("nolan_vllm.scheduler.scheduler.Noise", id),
        patch(CONNECTOR, lambda config, role, kv_cache_config: FakeConnector(config, kv_cache_config, engine)),
    ):
        core.scheduler = type("Simulated", (kind,), mutation or {})(
            vllm_config=config,
            kv_cache_config=KVCacheConfig(engine.blocks, [], groups),
            structured_output_manager=SimpleNamespace(
                accept_tokens=lambda *_: True, trim_spec_tokens=lambda _, drafts: drafts, executor=None
            ),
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
        check_for_draft_tokens=engine.speculates,
        async_scheduling=engine.is_async,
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
        outputs, has_run = core.step_with_batch_queue() if core.batch_queue_size > 1 else core.step()
        core.post_step(has_run)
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
                assert seen == sum(not each.is_finished() for each in scheduler.requests.values()) - len(
                    scheduler.by_prior
                ), "a prior is in the request counts"
        assert idle < 400, "no request has had a token for 400 steps"
    assert not scheduler.requests, "a sequence outlived every request"
    assert not (scheduler.shares.family or scheduler.by_id), "a finished sequence is still remembered"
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


def run_seed_in_a_fleet(seed, mutation=None):
    """With speculation or a pipeline, or with a KV connector, or with both."""
    rng = random.Random(seed)
    engine = with_fleet_features(rng, random_engine(rng))
    return run(engine, random_jobs(rng, engine), mutation)


def run_seed_with_drafts_in_a_pipeline(seed, mutation=None):
    rng = random.Random(seed)
    engine = with_fleet_features(rng, random_engine(rng))
    engine.speculates, engine.stages, engine.is_async = True, rng.choice([2, 3]), True
    engine.batch_tokens = max(engine.batch_tokens, DRAFTS + 1)
    return run(engine, random_jobs(rng, engine), mutation)


def burst(count, mutation=None):
    """Every request arrives at once, at an engine with room for 32 pairs."""
    engine = Engine(blocks=4000, slots=64, batch_tokens=256, encoder_tokens=64 * IMAGE_TOKENS)
    return run(engine, random_jobs(random.Random(0), engine, count, calm=True), mutation)


KINDS = (run_seed, run_seed_with_options, run_seed_in_a_fleet, run_seed_with_drafts_in_a_pipeline)


def run_every_kind(seed):
    try:
        return sum((kind(seed) for kind in KINDS), Counter())
    except AssertionError as error:
        print(f"seed {seed}: {error}", flush=True)
        return Counter(failures=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--queue", action="store_true")
    args, total = parser.parse_args(), Counter(failures=0)
    base_config()
    logging.disable(logging.ERROR)  # vLLM logs each of the failures that the workloads stage
    started = time.perf_counter()
    if args.queue:
        total.update(burst(args.count))
    else:
        with get_context("fork").Pool() as pool:
            for counts in pool.imap_unordered(run_every_kind, range(args.count), chunksize=16):
                total.update(counts)
    print(dict(total), f"in {time.perf_counter() - started:.1f} s")
    sys.exit(total["failures"] > 0)
