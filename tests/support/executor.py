"""The simulator's workers and KV connector.

Each fake KV cell holds a hash of the tokens up to it, and is read back through the block table. So a wrong position,
a stale block or a prior at the wrong token shows at once.
"""

import random
from concurrent.futures import Future
from types import SimpleNamespace

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorRole, SupportsHMA
from vllm.v1.outputs import DraftTokenIds, KVConnectorOutput, ModelRunnerOutput

from nolan_vllm.messages.roles import Primary, Prior, role_of
from tests.support.workloads import DRAFTS, chain, next_token, with_images

GARBAGE = "garbage"


def done(value):
    (future := Future()).set_result(value)
    return future


class FakeConnector(KVConnectorBase_V1, SupportsHMA):
    """It has the start of every second request. A load may take many steps, and may fail."""

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = None

    def __init__(self, config, cache_config, engine):
        super().__init__(config, KVConnectorRole.SCHEDULER, cache_config)
        self.engine, self.rng, self.plans, self.loads = engine, random.Random(engine.blocks), {}, []

    def get_num_new_matched_tokens(self, request, computed):
        size, rng = self.engine.block_size, self.rng
        end = rng.choice([0, (request.num_prompt_tokens - 1) // size * size])
        self.plans[request] = computed, rng.choice([0, 1, 3, 9]) * (self.engine.loads == "async")
        return max(0, end - computed), end > computed and self.plans[request][1] > 0

    def update_state_after_alloc(self, request, blocks, count):
        if count:
            start, delay = self.plans[request]
            hashes = chain(with_images(request.prompt_token_ids, request.mm_features))
            fails = len(self.engine.windows) == 1 and self.rng.random() < 0.3
            where = {"blocks": blocks.get_block_ids(), "positions": range(start, start + count), "hashes": hashes}
            self.loads.append(
                SimpleNamespace(key=request.request_id, delay=delay, slow=delay > 0, fails=fails, **where)
            )

    def build_connector_meta(self, step):
        loads, self.loads = self.loads, []
        return loads

    def request_finished_all_groups(self, request, blocks):
        return False, None


class FakeExecutor:
    """Keeps what the runner keeps: each sequence's tokens, blocks and drafts, and each prior's latest logits."""

    def __init__(self, engine):
        self.engine, self.cells, self.sequences, self.priors = engine, {}, {}, {}
        self.rng, self.loads, self.steps = random.Random(engine.blocks), [], 0

    def execute_model(self, step, non_block):
        self.steps += 1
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
                drafts=[-1] * DRAFTS,
                ready_at=0,  # the step by which its latest token has reached the first stage of a pipeline
                is_spoilt=False,
            )
            if isinstance(sequence.role, Prior):
                self.priors[sequence.role.primary_id] = sequence
        old = step.scheduled_cached_reqs
        for key, groups in zip(old.req_ids, old.new_block_ids, strict=True):
            for blocks, more in zip(self.sequences[key].blocks, groups or (), strict=False):
                blocks += more
        self.transfers = self.load(step.kv_connector_metadata) if self.engine.loads else None
        for act in (self.write, self.read):
            for key, count in step.num_scheduled_tokens.items():
                sequence = self.sequences[key]
                drafts = sequence.drafts[: len(step.scheduled_spec_decode_tokens.get(key, ()))]
                act(sequence, count, sequence.hashes + chain(drafts, sequence.hashes[-1]))
        self.keys = list(step.num_scheduled_tokens)
        return done(None if self.keys else ModelRunnerOutput([], kv_connector_output=self.transfers))

    def load(self, new):
        self.loads, result = self.loads + new, KVConnectorOutput(finished_recving=set())
        for load in self.loads:
            load.delay -= 1
            if load.delay < 0:
                for blocks in load.blocks:
                    for position in load.positions:
                        self.cells[cell := self.cell(blocks, position)] = (
                            GARBAGE if load.fails else load.hashes[position]
                        )
                        result.invalid_block_ids |= {cell[0]} if load.fails else set()
                result.finished_recving |= {load.key} if load.slow else set()
        self.loads = [load for load in self.loads if load.delay >= 0]
        return result

    def cell(self, blocks, position):
        return blocks[position // self.engine.block_size], position % self.engine.block_size

    def write(self, sequence, count, hashes):
        assert sequence.computed + count <= len(hashes), "a sequence ran ahead of its tokens"
        assert self.steps >= sequence.ready_at, "a sequence ran before its token got to the first stage"
        for blocks in sequence.blocks:
            for position in range(sequence.computed, sequence.computed + count):
                self.cells[self.cell(blocks, position)] = hashes[position]

    def read(self, sequence, count, hashes):
        start, sequence.computed = sequence.computed, sequence.computed + count
        for blocks, window in zip(sequence.blocks, self.engine.windows, strict=True):
            for position in range(max(0, start - window + 1) if window else 0, sequence.computed):
                found = self.cells.get(self.cell(blocks, position))
                assert found in (hashes[position], GARBAGE), "a stale KV cell"
                sequence.is_spoilt |= found == GARBAGE
                if sequence.is_spoilt and position >= start:
                    self.cells[self.cell(blocks, position)] = GARBAGE
        if sequence.computed == len(hashes):
            rows = [value + sequence.is_spoilt for value in hashes[len(sequence.hashes) - 1 :]]
            sequence.logits = (len(sequence.hashes) - sequence.prompt, len(rows)), rows

    def sample_tokens(self, grammar, non_block=False):
        samples = [key for key in self.keys if self.sequences[key].computed >= len(self.sequences[key].hashes)]
        tokens = {key: self.sample(key) for key in samples if not isinstance(self.sequences[key].role, Prior)}
        output = ModelRunnerOutput(self.keys, [tokens.get(key, []) for key in self.keys])
        output.kv_connector_output = self.transfers
        return done(output) if non_block else output

    def sample(self, key):
        pair, tokens = [self.sequences[key]], []
        if isinstance(pair[0].role, Primary):
            pair.append(self.priors.get(key))
            assert pair[1] and pair[1].logits and pair[1].logits[0] == pair[0].logits[0], "an unfused token"
        for row, draft in zip(
            zip(*(each.logits[1] for each in pair), strict=True), [*pair[0].drafts, -1], strict=False
        ):
            tokens.append(next_token(row))
            if tokens[-1] != draft:
                break
        for sequence in pair:
            sequence.hashes += chain(tokens, sequence.hashes[-1])
            sequence.computed, sequence.ready_at = len(sequence.hashes) - 1, self.steps + self.engine.stages
        self.propose(pair)
        return tokens

    def propose(self, pair):
        """Most drafts are right."""
        hashes, drafts = [sequence.hashes[-1] for sequence in pair], []
        for _ in range(DRAFTS * self.engine.speculates):
            drafts.append(next_token(hashes) + (self.rng.random() < 0.3))
            hashes = [chain(drafts[-1:], last)[0] for last in hashes]
        for sequence in pair:
            sequence.drafts = drafts

    def take_draft_token_ids(self):
        """As under a grammar, any number of them may be offered."""
        return DraftTokenIds(self.keys, [[-1] * self.rng.choice([DRAFTS, DRAFTS, 1, 0]) for _ in self.keys])
