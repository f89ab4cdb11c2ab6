"""Text from models, files and servers, made safe for a terminal."""

import sys

# A terminal would obey control characters, and those that reorder text. Lone surrogates cannot be encoded.
UNSAFE = (range(32), range(0x7F, 0xA0), range(0x202A, 0x202F), range(0x2066, 0x206A), range(0xD800, 0xE000))
ESCAPES = {code: ascii(chr(code))[1:-1] for codes in UNSAFE for code in codes if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    return text.translate(ESCAPES)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)
