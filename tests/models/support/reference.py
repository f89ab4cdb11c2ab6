"""What transformers says that a model's logits are. It is given finished prompts, so it shares no template with us."""

from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class Reference:
    model: Any
    processor: Any

    def inputs(self, prompt, **media):
        return dict(self.processor(text=[prompt], add_special_tokens=False, return_tensors="pt", **media))

    def forward(self, inputs):
        logits = self.model(**inputs).logits
        # transformers applies Gemma's cap in its text-only class alone.
        cap = getattr(self.model.config.get_text_config(), "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    @torch.inference_mode()
    def logprobs(self, inputs, answer):
        """The distribution before each token of `answer`, from one pass over the prompt and the answer."""
        tail = torch.tensor([answer[:-1]], dtype=torch.long)
        tails = {"input_ids": tail, "attention_mask": torch.ones_like(tail)}
        tails |= dict.fromkeys(("token_type_ids", "mm_token_type_ids"), torch.zeros_like(tail))
        inputs = inputs | {name: torch.cat([inputs[name], tails[name]], 1) for name in tails if name in inputs}
        return self.forward(inputs)[0, -len(answer) :].log_softmax(-1)


class InstructBlipReference(Reference):
    def inputs(self, prompt, **media):
        # Its processor adds the special tokens, to the prompt and to the Q-Former's copy of it.
        return dict(self.processor(text=[prompt], return_tensors="pt", **media))

    def forward(self, inputs):
        if "pixel_values" in inputs:
            return super().forward(inputs)
        return self.model.language_model(inputs["input_ids"]).logits
