"""What plain decoding would choose from, once a request's grammar, bans, bias and penalties have had their say."""

from typing import Any

import torch
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext
from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker


class Constraints:
    def __init__(self, sampler: Any, vocab: int, most_rows: int) -> None:
        # A plugin's logits processor may keep state, so only vLLM's own run a second time.
        self.bias, self.penalties, self.bad_words, *_ = sampler.logits_processors
        # Not the runner's own, whose buffers may be filled only once a step.
        self.grammars = StructuredOutputsWorker(vocab, mask_stride=most_rows)

    def applied(self, logits: torch.Tensor, batch: InputBatch, grammar: GrammarOutput | None) -> torch.Tensor | None:
        """A float32 copy of `logits` with vLLM's own code run over it, or None if no request has a constraint."""
        used = self.bias.use_logit_bias | self.penalties.use_penalty | (self.bad_words.num_bad_words.np > 0)
        processed = used[batch.idx_mapping_np].any()
        if grammar is None and not processed:
            return None
        logits = logits.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        if grammar is not None:
            request_ids = grammar.structured_output_request_ids
            self.grammars.apply_grammar_bitmask(logits, batch, request_ids, grammar.grammar_bitmask)
        if processed:
            context = LogitsContext(
                expanded_idx_mapping=batch.expanded_idx_mapping,
                idx_mapping=batch.idx_mapping,
                idx_mapping_np=batch.idx_mapping_np,
                expanded_local_pos=batch.expanded_local_pos,
                input_ids=batch.input_ids[batch.logits_indices],
                pos=batch.positions[batch.logits_indices],
                seq_lens_upper_bound_np=batch.seq_lens_cpu_upper_bound.numpy(),
            )
            for processor in (self.bias, self.penalties, self.bad_words):
                logits = processor.apply(logits, context)
        return logits
