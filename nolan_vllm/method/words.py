"""Which tokens begin a word, and which ones each conversation has used. The mode `floor` needs both."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nolan_vllm.method.rule import Words

# After one of these a letter goes on with a word, a name or a code. The last stands for a part of a character.
JOINERS = "-'\u2019_/\\.:@\ufffd"


def _place_after(text: str) -> tuple[int, int]:
    """Whether the next token is inside a word, and whether it is at an opening."""
    in_a_word = unicodedata.category(last := text[-1:] or " ")[0] in "LMN"
    return in_a_word or last in JOINERS, not in_a_word and last != ","


def token_texts(tokenizer: Any, vocab: int) -> list[str]:
    """What each token adds to a text. It is decoded after another, as some tokenizers drop a text's first space."""
    known, anchor = min(vocab, tokenizer.max_token_id + 1), tokenizer.encode("a", add_special_tokens=False)
    start = len(tokenizer.decode(anchor))
    texts = [tokenizer.decode([*anchor, token], skip_special_tokens=False)[start:] for token in range(known)]
    return texts + [""] * (vocab - known)


def respelled(tokenizer: Any, prompt: Sequence[int]) -> list[int]:
    """The prompt's words, as tokens of a sentence. After a quotation mark, a name may have been cut up differently."""
    words = dict.fromkeys(re.findall(r"\w+", tokenizer.decode(list(prompt))))
    return list(tokenizer.encode("".join(f" {word}" for word in words), add_special_tokens=False))


class WordState:
    """It lives on the device, with a row for each slot of the batch, so that the host never waits for a token."""

    def __init__(self, texts: Sequence[str], slots: int, device: torch.device) -> None:
        ids = {text: token for token, text in enumerate(texts)}
        after_a_space = np.array([text[:1] == " " and text[1:2].isalpha() for text in texts])
        bare = np.array([text[:1].isalpha() for text in texts])
        twins = [ids.get(text[1:] if text[:1] == " " else f" {text}", token) for token, text in enumerate(texts)]
        self.twins = torch.tensor(twins, device=device)  # the same text, with or without a space in front
        self.place_after = torch.tensor([*map(_place_after, texts)], dtype=torch.int64, device=device)
        # Row 0 holds between words, and row 1 inside one.
        self.begins = torch.tensor(np.stack([after_a_space | bare, after_a_space]), device=device)
        self.places = torch.zeros(slots, 2, dtype=torch.int64, device=device)
        self.said = torch.zeros(slots, len(texts), dtype=torch.bool, device=device)

    def start(self, slot: int, tokens: Tensor) -> None:
        """`tokens` is all that a sequence has said, and ends with its latest token."""
        self.said[slot].zero_().index_fill_(0, torch.cat([tokens, self.twins[tokens]]), True)
        self.places[slot : slot + 1] = self.place_after[tokens[-1:]]

    def append(self, slots: Tensor, tokens: Tensor) -> None:
        row = slots * self.said.shape[1]
        self.said.view(-1).index_fill_(0, torch.cat([row + tokens, row + self.twins[tokens]]), True)
        self.places.index_copy_(0, slots, self.place_after[tokens])

    def copy(self, source: Tensor, target: Tensor) -> None:
        for table in (self.said, self.places):
            table.index_copy_(0, target, table[source])

    def at(self, slot: int, vocab: int) -> Words:
        """It waits for the device, so it is for a CPU."""
        place = self.places[slot]
        return Words(self.begins[int(place[0]), :vocab], self.said[slot, :vocab], place[1].bool())
