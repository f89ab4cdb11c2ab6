from collections import Counter

import pytest
from vllm.v1.core.sched.scheduler import Scheduler

from nolan_vllm.scheduler import PairScheduler
from tests.support.simulator import burst, run_seed

SEEDS = 3000  # rules 4 and 7 matter in about one workload in a thousand

# Each takes one rule out, by putting stock behaviour back.
WITHOUT = {
    "1, fit alone": {"_room": lambda *_: 10**6},
    "2, wait for the prior": {"_clip_prefill_chunk_end": Scheduler._clip_prefill_chunk_end},
    "3, one pair at a time": {"_may_start": lambda *_: True},
    "4, preempt together": {"_preempt_orphans": lambda _: None},
    "5, end together": {"_end_prior": lambda *_: None},
    "5, stay hidden": {"get_request_counts": Scheduler.get_request_counts},
    "6, strict arrival order": {"_arrive": Scheduler.add_request},
    "7, evict uncomputed blocks": {"_evict_uncomputed_blocks": lambda *_: None},
}


def test_seeded_workloads_keep_every_invariant():
    total = Counter()
    for seed in range(SEEDS):
        try:
            total += run_seed(seed)
        except AssertionError as error:
            pytest.fail(f"seed {seed}: {error}")
    assert total["fused tokens"] > 20 * SEEDS and total["preemptions"] > SEEDS / 2


def fails(seed, mutation):
    try:
        run_seed(seed, mutation)
    except AssertionError:
        return True
    return False


@pytest.mark.parametrize("rule", WITHOUT)
def test_the_same_seeds_fail_without_any_one_rule(rule):
    seed = next((seed for seed in range(SEEDS) if fails(seed, WITHOUT[rule])), None)
    assert seed is not None, "the test above would not notice that this rule is gone"
    assert not fails(seed, {name: getattr(PairScheduler, name) for name in WITHOUT[rule]}), "the control fails too"


def test_a_burst_keeps_the_batch_full():
    counts = burst(512)
    assert counts["fused tokens"] / counts["steps"] > 15
