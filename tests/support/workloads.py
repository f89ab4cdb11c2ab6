"""Seeded engines and requests for the simulator, and the answer that each request must get."""

from dataclasses import dataclass, field
from itertools import accumulate

from vllm import SamplingParams
from vllm.multimodal.inputs import MultiModalFeatureSpec, MultiModalKwargsItem, PlaceholderRange
from vllm.v1.request import Request

from nolan_vllm.messages.roles import Plain, Primary, with_role

IMAGE_TOKENS, STOP, CONTEXT, DRAFTS = 6, 0, 64, 3


def chain(tokens, start=0):
    return list(accumulate(tokens, lambda before, token: hash((before, token)), initial=start))[1:]


def next_token(hashes):
    return hash(tuple(hashes)) % 29


def with_images(tokens, features):
    tokens = list(tokens)
    for feature in features:
        tokens[feature.mm_position.offset] = 100 + int(feature.identifier)
    return tokens


@dataclass
class Engine:
    blocks: int
    slots: int
    batch_tokens: int
    encoder_tokens: int
    block_size: int = 4
    windows: tuple = (None,)
    is_async: bool = False
    prefix_caching: bool = True
    policy: str = "fcfs"
    chunk: int = 0
    watermark: float = 0.0
    reserve: bool = True
    options: dict = field(default_factory=dict)  # more of the scheduler's
    speculates: bool = False
    stages: int = 1
    loads: str | None = None  # from a KV connector: sync or async

    def settings(self):
        return {
            "model_config": {"max_model_len": CONTEXT},
            "parallel_config": {"pipeline_parallel_size": self.stages},
            "cache_config": {
                "num_gpu_blocks": self.blocks,
                "block_size": self.block_size,
                "enable_prefix_caching": self.prefix_caching,
            },
            "scheduler_config": {
                "max_num_seqs": self.slots,
                "max_num_batched_tokens": self.batch_tokens,
                "async_scheduling": self.is_async,
                "policy": self.policy,
                "long_prefill_token_threshold": self.chunk,
                "watermark": self.watermark,
                "scheduler_reserve_full_isl": self.reserve,
                **self.options,
            },
        }


def random_engine(rng):
    size, windows = rng.choice([2, 4, 8]), rng.choice([(None,), (None, rng.choice([4, 9, 16]))])
    # vLLM starts only if one whole context fits.
    least = len(windows) * (CONTEXT // size + 1) + 1
    return Engine(
        blocks=int(least * rng.choice([1.12, 1.12, 1.3, 1.7, 6])) + 1,
        slots=rng.choice([2, 3, 5, 8, 16, 16]),
        batch_tokens=rng.choice([3, 8, 16, 50, 200]),
        encoder_tokens=IMAGE_TOKENS * rng.choice([1, 2, 8]),
        block_size=size,
        windows=windows,
        is_async=rng.random() < 0.5,
        prefix_caching=rng.random() < 0.75,
        policy=rng.choice(["fcfs", "priority"]),
        chunk=rng.choice([0, 0, 5, 12]),
        watermark=rng.choice([0, 0, 0.1]),
        reserve=rng.random() < 0.5,
    )


OPTIONS = {
    "prefill_schedule_interval": [2, 5],
    "async_scheduling_depth": [3, 4],
    "long_prefill_token_threshold_adaptive": [True],
    "enable_chunked_prefill": [False],
    "disable_chunked_mm_input": [True],
    "max_num_active_seqs": [2, 3],
    "max_num_scheduled_tokens": [8, 20],
}


def with_options(rng, engine):
    """Some of the scheduler's rarer options, within what vLLM accepts at start-up."""
    options = engine.options = {name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.4}
    if "disable_chunked_mm_input" in options:
        engine.batch_tokens = max(engine.batch_tokens, IMAGE_TOKENS)
        engine.chunk = engine.chunk and max(engine.chunk, IMAGE_TOKENS)
    if "enable_chunked_prefill" in options:
        engine.batch_tokens = max(engine.batch_tokens, CONTEXT)
        options.pop("max_num_scheduled_tokens", None)
    for name, most in (("max_num_active_seqs", engine.slots), ("max_num_scheduled_tokens", engine.batch_tokens)):
        if name in options:
            options[name] = min(options[name], most)
    return engine


FLEET_OPTIONS = {
    "max_num_inflight_kv_loads": [1, 2],
    "max_async_kv_loads_per_step": [1],
    "pp_microbatch_min_tokens": [4],
}


def with_fleet_features(rng, engine):
    engine.options = {name: rng.choice(values) for name, values in FLEET_OPTIONS.items() if rng.random() < 0.2}
    engine.speculates, engine.stages = rng.choice([(True, 1), (True, 1), (False, 2), (False, 3), (False, 1)])
    engine.is_async |= engine.stages > 2  # as start-up demands
    engine.loads = rng.choice([None, None, "sync", "async"])
    engine.batch_tokens = max(engine.batch_tokens, (DRAFTS + 1) * engine.speculates)
    return engine


@dataclass
class Job:
    id: str
    prompt: list
    image: int
    prior: list | None
    prior_sees: bool  # as in the baseline `icd`
    max_tokens: int
    arrives: int
    priority: int
    aborted_at: int | None
    tokens: list = field(default_factory=list)
    ended: str | None = None
    ended_at: int = 0
    family: str = ""

    def features(self, offset):
        place = PlaceholderRange(offset, IMAGE_TOKENS)
        return [MultiModalFeatureSpec(MultiModalKwargsItem({}), "image", str(self.image), place)]

    def request(self, hasher):
        role = Plain(self.family)
        if self.prior:
            role = Primary(
                "icd" if self.prior_sees else "base", 1, 0, self.prior, [3] * self.prior_sees, 0, self.family
            )
        params = with_role(SamplingParams(max_tokens=self.max_tokens, stop_token_ids=[STOP]), role)
        timing = {"arrival_time": self.arrives, "priority": self.priority}
        return Request(self.id, self.prompt, params, None, mm_features=self.features(1), block_hasher=hasher, **timing)

    def take(self, output):
        assert not self.ended, "output after the end"
        self.tokens += output.new_token_ids
        self.ended = None if output.finish_reason is None else str(output.finish_reason)

    def check(self, engine):
        prompts = [with_images(self.prompt, self.features(1))]
        if self.prior:
            prompts.append(with_images(self.prior, self.features(3) * self.prior_sees))
        hashes = [chain(prompt)[-1] for prompt in prompts]
        for token in self.tokens:
            assert token == next_token(hashes), "a token differs from the two-pass loop's"
            hashes = [chain([token], last)[0] for last in hashes]
        assert self.ended, "a request never ended"
        if self.ended in ("length", "error") and len(self.tokens) < self.max_tokens:
            lengths = [len(prompt) + len(self.tokens) for prompt in prompts]
            blocks = len(engine.windows) * sum(
                -(-(length + DRAFTS * engine.speculates) // engine.block_size) for length in lengths
            )
            is_full = max(lengths) >= CONTEXT or blocks >= engine.blocks - int(engine.watermark * engine.blocks)
            assert is_full, "a request was cut short although it had room"


def random_jobs(rng, engine, count=None, calm=False):
    """Prompts draw on few tokens, so that they share prefixes. Copies arrive together, as the choices of `n` do."""
    jobs, spread = [], 0 if calm else rng.choice([0, 3, 10, 60])
    for index in range(count or rng.randint(1, 10)):
        text = [rng.choice([30, 30, 30, 31]) for _ in range(rng.choice([1, 4, 12, rng.randint(1, 54)]))]
        prompt, sees = [30, *[99] * IMAGE_TOKENS, *text], rng.random() < 0.15
        prior = None if rng.random() < 0.2 else [32, 32, *prompt] if sees else [30, *text]
        arrives, priority = rng.randint(0, spread), rng.randint(0, 2) * (engine.policy == "priority")
        shape = (prompt, rng.randint(0, 3), prior, sees, rng.choice([1, 3, 20, 40, 40]), arrives, priority)
        for choice in range(1 if calm else rng.choice([1, 1, 1, 3])):
            aborted_at = arrives + rng.randint(0, 30) if not calm and rng.random() < 0.15 else None
            jobs.append(Job(f"{choice}_{index}", *shape, aborted_at))
    return jobs


def overtaking(rng):
    """Each arrival outranks those before it, while they read long prompts in chunks and the pool is nearly full."""
    engine = Engine(rng.randint(34, 50), 16, 200, 8 * IMAGE_TOKENS, 2, policy="priority", chunk=rng.randint(8, 16))
    engine.is_async, engine.reserve = rng.random() < 0.5, False
    jobs = random_jobs(rng, engine, rng.randint(2, 5), calm=True)
    for index, job in enumerate(jobs):
        job.arrives, job.priority, job.max_tokens = index, -index, rng.randint(2, 5)
        job.prompt = job.prompt[:7] + [40 + index] * rng.randint(1 if index else 35, 50)
    return engine, jobs
