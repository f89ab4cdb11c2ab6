"""Each family's real tokenizer class and special tokens, over a vocabulary of single characters."""

import string

import transformers
from tokenizers.pre_tokenizers import ByteLevel

CHARACTERS = ["▁", "\n", *string.ascii_letters, *string.digits, *string.punctuation]


def numbered(*tokens):
    return {token: index for index, token in enumerate(tokens)}


def llama(**options):
    tokenizer = transformers.LlamaTokenizer(
        numbered("<unk>", "<s>", "</s>", *CHARACTERS), add_bos_token=True, **options
    )
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    return tokenizer


def qwen(*special, **options):
    vocabulary = numbered(*sorted(ByteLevel.alphabet()), "<|endoftext|>")
    tokenizer = transformers.Qwen2Tokenizer(vocabulary, eos_token="<|im_end|>", **options)
    tokenizer.add_tokens(["<|im_start|>", *special], special_tokens=True)
    return tokenizer


def gemma():
    # An image brings newlines of its own, which merge with the template's.
    newlines = [("\n", "\n"), ("\n\n", "\n"), ("\n\n", "\n\n")]
    vocabulary = numbered("<pad>", "<eos>", "<bos>", "<unk>", *CHARACTERS, *map("".join, newlines))
    image = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = transformers.GemmaTokenizer(vocabulary, newlines, add_bos_token=True, extra_special_tokens=image)
    tokenizer.add_tokens(["<start_of_turn>", "<end_of_turn>"], special_tokens=True)
    return tokenizer


def bert():
    pieces = [*string.ascii_lowercase, *string.punctuation, *(f"##{letter}" for letter in string.ascii_lowercase)]
    vocabulary = numbered("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces)
    return transformers.BertTokenizer(vocabulary, truncation_side="left")
