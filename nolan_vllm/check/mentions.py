"""The objects that one English sentence claims are in the picture."""

import re
from typing import NamedTuple

from nolan_vllm.check.lexicon import look_up


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


DETERMINERS = _set("""a an the this these those his her its their my your our some any each every no another other
    several many few both more most all one two three four five six seven eight nine ten""")
PREPOSITIONS = _set("""of in on at by for with without from into onto over under above below behind beside besides
    between among near inside outside within around across along against through throughout toward towards upon
    beneath underneath atop amid amidst alongside beyond past up down off out about during despite like as than via""")
BEFORE_A_VERB = _set("""i you he she it we they who which that to is are was were be been being am has have had do does
    did can cannot could may might must shall should will would not also""")
FUNCTION_WORDS = DETERMINERS | PREPOSITIONS | BEFORE_A_VERB
FUNCTION_WORDS |= _set("""and or but nor so if because while although though whereas whether unless since until when
    where what whom whose why how there here then him them us me itself himself herself themselves others something
    anything nothing everything someone anyone everyone yes either neither such else""")
# Nouns for the picture itself, for places in it, and for things in general. Asking about them tells nothing.
NOT_OBJECTS = _set("""image picture photo photograph shot frame scene scenery setting view viewer observer photographer
    background backdrop foreground surroundings landscape center centre middle corner edge side top bottom front back
    rear left right end base area space spot section part piece portion level layer row line surface object item thing
    element component feature detail subject figure model variety range set pair couple bit lot type style design
    pattern shape form structure construction material texture finish color colour shade tone light lighting shadow
    highlight focus composition arrangement layout display work art addition mix mixture touch point mark way
    arms font text word name title tag record sense setup strip patch weight grip wear attire outfit gear accessory need
    standard content source landing core beginner local reserve lightweight graphic""")

TOKEN = re.compile(r"[^\W\d_]+(?:['\u2019-][^\W\d_]+)*|\d+|[^\w\s*]")
NT = r"n['\u2019]t"
CLAUSE = r"(?:(?![;:]|\b(?:but|while|although|though|whereas|however|only|just|except)\b|, and (?:the|an?)\b).)"
NOT_CLAIMED = re.compile(
    "|".join(
        [
            r".*\?\W*$",  # a question
            r'"[^"]*"?|\u201c[^\u201d]*|`[^`]*`?|(?<!\w)[\'\u2018].*?[\'\u2019](?!\w)',  # a quotation
            r"^>.*|\b(?:reads?|says?|written|text|words?)(?: is| are)?:.*",
            # A denial, after its object or before it.
            rf"(?:^|(?<=[,;]))[^,;]*?(?:(?:\bnot|{NT}|nowhere)(?: to)?(?: be)? (?:visible|present|shown|seen|in the "
            r"(?:image|picture|photo))|\b(?:is|are) (?:absent|missing\b(?! an? )))",
            rf"(?:\b(?:no(?!,)|not(?! only)|none|never|neither|cannot|without|missing|lack\w*|absence)|{NT})\b"
            rf"{CLAUSE}*",
            r"\b(?:at|to|towards?|facing|faces|from|than|for) the camera\b",  # the one that took the picture
            # A comparison or a supposition.
            r"\b(?:like an?|look\w* like|resembl\w+|similar to|reminiscent of|than an?|as(?! well) \w+ as|if|whether"
            r"|unlike|instead of|rather than|the (?:size|shape) of)\b[^,;]*",
        ]
    ),
    re.IGNORECASE,
)
LABEL = re.compile(r"[\d.]*[^:.]{0,60}:|[#*].*|[\W\d]*\w+")  # where capitals do not make a name
LEAST_ENGLISH = 0.6  # the share of a sentence's words
LONGEST_WORD = 30


class Mention(NamedTuple):
    name: str  # letters, spaces and hyphens alone, so that it can never be a special token
    start: int
    end: int


def _plain(token: str) -> str:
    return re.sub(r"n['\u2019]t$|['\u2019]\w*$", "", token.lower())


def _is_known(text: str) -> bool:
    word = look_up(text)
    # WordNet has many rare short words, which are common ones of other languages.
    return text in FUNCTION_WORDS or word.noun + word.verb + word.modifier > 1.5 * (len(text) < 4)


def is_english(sentence: str) -> bool:
    """Names and quotations may be in any language."""
    words = re.findall(r"[^\W\d_]+(?:['\u2019]\w+)?", re.sub(r'"[^"]*"|\u201c[^\u201d]*', "", sentence))
    counted = [word for word in words if word == word.lower()] or words
    return sum(_is_known(_plain(word)) for word in counted) >= LEAST_ENGLISH * len(counted)


def _is_noun(nearby: list[str], after_noun: bool) -> bool:
    """`nearby` is five words, with this one in the middle."""
    earlier, before, text, following, later = nearby
    word = look_up(text)
    if text in FUNCTION_WORDS or not text[:1].isalpha():
        return False
    described = before in DETERMINERS or before.isdigit()
    described |= before not in FUNCTION_WORDS and look_up(before).modifier > look_up(before).noun
    if not (word.noun or word.verb or word.modifier):  # newer than WordNet
        return described and "-" not in text
    if word.modifier and following in ("and", "or", ",") and look_up(later).modifier > look_up(later).noun:
        return False  # "an orange and white cat"
    if after_noun and word.verb and word.singular != text and earlier in ("a", "an", "one"):
        return False  # "a dog barks"
    if word.modifier > word.noun:
        return bool(word.noun) and before in ("a", "an") and (following in PREPOSITIONS or following in ".")
    if text.endswith("ing") and word.verb:
        return word.noun > 5 or (bool(word.noun) and before in DETERMINERS)
    if not word.noun or word.verb <= word.noun / 4 or described:
        return bool(word.noun)
    if following in DETERMINERS or before in BEFORE_A_VERB - {"is", "are", "has", "have"}:
        return False
    if after_noun:  # a verb agrees with its subject
        return (word.singular == text) == (look_up(before).singular == before) or word.noun > word.verb
    return True


def mentions(sentence: str) -> list[Mention]:
    """Each run of nouns names the thing that its last one means: a "dog bed" claims no dog."""
    claimed = NOT_CLAIMED.sub(lambda match: ";" * len(match[0]), sentence)
    tokens = list(TOKEN.finditer(claimed))
    texts, label = ["", "", *(_plain(token[0]) for token in tokens), "", ""], LABEL.match(sentence)
    found: list[Mention] = []
    run_end = -1
    for index, token in enumerate(tokens):
        before, text = texts[index + 1 : index + 3]
        word, joined = look_up(text), run_end == index and "'" not in tokens[index - 1][0].replace("\u2019", "'")
        compound = look_up(f"{before} {text}")
        is_compound = before not in FUNCTION_WORDS and (compound.is_thing or (joined and compound.noun > 0))
        if len(text) > LONGEST_WORD or not (is_compound or _is_noun(texts[index : index + 5], joined)):
            continue
        if joined and found and found[-1].end > tokens[index - 1].start():
            found.pop()
        run_end = index + 1
        is_name = token[0].istitle() and not (label and token.end() <= label.end())
        is_thing = word.is_thing or (compound.is_thing if is_compound else not word.noun)
        if (
            is_thing
            and not is_name
            and (is_compound or NOT_OBJECTS.isdisjoint((text, word.singular, text[:-1] * text.endswith("s"))))
        ):
            name = compound.singular if is_compound else word.singular
            found.append(
                Mention(
                    "person" if name == "individual" else name,
                    tokens[index - is_compound].start(),
                    token.start() + len(text),
                )
            )
    return found
