from collections import Counter
from dataclasses import fields, replace
from unittest.mock import patch

import pytest
from vllm.config import SchedulerConfig
from vllm.v1.core.sched.scheduler import Scheduler

from nolan_vllm.scheduler import PairScheduler
from nolan_vllm.scheduler.pair import Pair
from tests.support.simulator import (
    burst,
    run,
    run_seed,
    run_seed_in_a_fleet,
    run_seed_with_drafts_in_a_pipeline,
    run_seed_with_options,
)
from tests.support.workloads import FLEET_OPTIONS, IMAGE_TOKENS, OPTIONS, Engine, Job

SEEDS = 3000  # rules 4 and 7 matter in about one workload in a thousand

LOOK_FIRST_AT = {"4": 1400, "7": 2000}  # which only saves time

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


def fails(seed, mutation, run_seed=run_seed):
    try:
        run_seed(seed, mutation)
    except (AssertionError, KeyError):  # the runner raises the second for a primary that has no prior
        return True
    return False


@pytest.mark.parametrize("rule", WITHOUT)
def test_the_same_seeds_fail_without_any_one_rule(rule):
    first = LOOK_FIRST_AT.get(rule[0], 0)
    seed = next((seed for seed in [*range(first, SEEDS), *range(first)] if fails(seed, WITHOUT[rule])), None)
    assert seed is not None, "the test above would not notice that this rule is gone"
    assert not fails(seed, {name: getattr(PairScheduler, name) for name in WITHOUT[rule]}), "the control fails too"


def test_a_burst_keeps_the_batch_full():
    counts = burst(512)
    assert counts["fused tokens"] / counts["steps"] > 15


def test_the_rarer_options_keep_every_invariant():
    assert [seed for seed in range(1000) if fails(seed, None, run_seed_with_options)] == []


def test_those_seeds_hang_if_a_waiting_prior_counts_as_a_decode():
    never_idle = {"was_idle": property(lambda _: False, lambda *_: None)}
    assert any(fails(seed, never_idle, run_seed_with_options) for seed in range(1000))


FLEET_SEEDS = 500
follow = Pair.follow


def follow_at_once(pair):
    follow(pair)
    pair.prior.next_decode_eligible_step = 0


WITHOUT_IN_A_FLEET = {
    "2, wait for the token to reach the first stage": patch.object(Pair, "follow", follow_at_once),
    "9, the same drafts": patch("nolan_vllm.scheduler.drafts.equalize", lambda *_: None),
    "10, roll back together": patch.object(Pair, "roll_back", lambda *_: None),
    "11, loaded blocks go first": patch.multiple(
        PairScheduler, _may_start_beside_a_load=lambda *_: None, _give_way_to_a_load=lambda _: None
    ),
}


def test_drafts_pipelines_and_loads_keep_every_invariant():
    assert [seed for seed in range(FLEET_SEEDS) if fails(seed, None, run_seed_in_a_fleet)] == []


def test_drafts_in_a_pipeline_keep_every_invariant():
    assert [seed for seed in range(200) if fails(seed, None, run_seed_with_drafts_in_a_pipeline)] == []


@pytest.mark.parametrize("seed", [1900, 3541, 7097])
def test_a_failed_load_whose_owner_has_left_spoils_no_later_request(seed):
    stock = {"_handle_invalid_blocks": Scheduler._handle_invalid_blocks}
    assert [fails(seed, rule, run_seed_with_drafts_in_a_pipeline) for rule in (None, stock)] == [False, True]


@pytest.mark.parametrize("seed", [4805, 9391, 12569, 18877])
def test_loaded_blocks_never_stall_the_engine(seed):
    """In three of these a primary could load before its prior ran. In the last a lone prior must give way."""
    assert not fails(seed, None, run_seed_in_a_fleet)


@pytest.mark.parametrize("rule", WITHOUT_IN_A_FLEET)
def test_those_seeds_fail_without_any_one_rule(rule):
    with WITHOUT_IN_A_FLEET[rule]:
        assert any(fails(seed, None, run_seed_in_a_fleet) for seed in range(FLEET_SEEDS))


def test_a_failed_load_in_a_block_that_a_prior_shares_costs_no_token():
    def fails_with(mutation, blocks):
        # The first loads, and the second's prior finds those blocks in the prefix cache in the same step.
        text = [31] * 20
        loading = Job("loading", [*text, *[99] * IMAGE_TOKENS], 0, None, False, 4, 0, 0, None)
        pair = Job("pair", [30, *[99] * IMAGE_TOKENS, *text], 0, text, False, 4, 0, 0, None)
        loading.features = lambda _: []
        try:
            run(Engine(blocks, 8, 200, 64, loads="sync"), [loading, pair], mutation)
        except (AssertionError, KeyError):
            return True
        return False

    stock, broken = {"_update_requests_with_invalid_blocks": Scheduler._update_requests_with_invalid_blocks}, 0
    for blocks in range(100, 200):  # which seeds the connector
        assert not fails_with(None, blocks)
        broken += fails_with(stock, blocks)
    assert broken


def test_every_option_of_the_scheduler_is_simulated_or_refused_or_out_of_its_way():
    simulated = {*Engine(1, 1, 1, 1).settings()["scheduler_config"], *OPTIONS, *FLEET_OPTIONS}
    simulated |= {"max_num_encoder_input_tokens", "encoder_cache_size", "disable_hybrid_kv_cache_manager"}
    refused = {"cache_aware_admission_window", "enable_prefill_hold"}
    only_with_refused = {"cache_aware_admission_threshold", "prefill_hold_ttft_weight", "prefill_hold_max_wait"}
    elsewhere = {"max_num_queued_reqs", "max_num_queued_tokens", "stream_interval"}
    fixed = {"runner_type", "is_multimodal_model", "scheduler_cls"}
    assert {
        each.name for each in fields(SchedulerConfig)
    } == simulated | refused | only_with_refused | elsewhere | fixed


def test_an_image_that_no_step_can_hold_is_refused_rather_than_left_waiting():
    engine = Engine(100, 4, 64, 64, chunk=IMAGE_TOKENS - 1, options={"disable_chunked_mm_input": True})
    job = Job("large", [30, *[99] * IMAGE_TOKENS, 31], 0, [30, 31], False, 0, 0, 0, None)
    job.request = replace(job, max_tokens=2).request  # and it is checked as one that gets no token
    run(engine, [job])
    assert job.ended == "error"


@pytest.mark.parametrize(("slots", "blocks"), [(16, 4000), (256, 200)], ids=["out of slots", "out of blocks"])
@pytest.mark.parametrize("is_async", [False, True])
def test_many_long_choices_leave_room_for_a_short_request(slots, blocks, is_async):
    def wait(mutation):
        def job(name, word, tokens, arrives, **more):
            return Job(name, [30, *[99] * IMAGE_TOKENS, word], 0, [30, word], False, tokens, arrives, 0, None, **more)

        # Sampled choices soon differ, and then share no block. Here each has a word of its own instead.
        choices = [job(f"{index:03}", 200 + index, 50, 0, family="many") for index in range(128)]
        short = job("short", 31, 2, 30)
        run(Engine(blocks, slots, 256, 64, is_async=is_async), [*choices, short], mutation)
        return short.ended_at - short.arrives

    assert wait(None) < 15 and wait({"_is_within_its_share": lambda *_: True}) > 50
