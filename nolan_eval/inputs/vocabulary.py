"""Finds the objects that a caption names, by CHAIR's rules."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from nolan_client.errors import Problem
from nolan_eval.inputs.rows import read_text

ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "animal", "cub")
PEOPLE = ("people", "man", "woman", "child", "boy", "girl")
# Phrases whose words would name the wrong thing, each with the word that stands for it.
PHRASES = {
    **{f"{age} {animal}": animal for age in ("baby", "adult") for animal in ANIMALS},
    "passenger jet": "jet",
    "passenger train": "train",
    "toilet seat": "toilet",
    "train track": "",
}
PLURALS = (
    ("man$", "men"),
    ("child$", "children"),
    ("mouse$", "mice"),
    ("goose$", "geese"),
    ("fe?$", "ves"),
    ("(?<=[^aeiou])y$", "ies"),
    ("(s|x|z|ch|sh|o)$", r"\1es"),
    ("$", "s"),
)


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+(?:-\w+)*", text.lower()))


class Vocabulary:
    def __init__(self, lines: Iterable[Sequence[str]]) -> None:
        """Each line has a category's name, then its synonyms."""
        lines = [[" ".join(_words(name)) for name in line] for line in lines]
        self.categories = {name: line[0] for line in lines for name in line if name}
        names = {phrase: self.categories.get(word) for phrase, word in PHRASES.items()} | self.categories
        plurals = {re.sub(*rule, name): category for name, category in names.items() for rule in PLURALS}
        self._forms = {_words(form): category for form, category in (plurals | names).items()}
        self._longest = max(map(len, self._forms))

    @classmethod
    def read(cls, synonyms: Path) -> "Vocabulary":
        vocabulary = cls(line.split(",") for line in read_text(synonyms).split("\n"))
        if not vocabulary.categories:
            raise Problem(f"{synonyms} has no categories")
        return vocabulary

    def category(self, label: str) -> str | None:
        return self._forms.get(_words(label))

    def objects(self, caption: str) -> list[str]:
        """The category of each mention, repeats included. The longest phrase wins, so a hot dog is no dog."""
        words, start = _words(caption), 0
        on_toilet = not {"toilet", "toilets"}.isdisjoint(words)
        found = []
        while start < len(words):
            phrases = (words[start : start + length] for length in range(self._longest, 0, -1))
            phrase = next((phrase for phrase in phrases if phrase in self._forms), ())
            if (category := self._forms.get(phrase)) and not (on_toilet and phrase[0] in ("seat", "seats")):
                found.append(category)
            start += len(phrase) or 1
        return found


def from_labels(labels: Iterable[str]) -> Vocabulary:
    """With no word list, the categories are the labels themselves. A label that is another's plural joins it."""
    names = {" ".join(_words(label)) for label in labels} - {""}
    names -= {plural for name in names for rule in PLURALS if (plural := re.sub(*rule, name)) != name}
    return Vocabulary([name, *PEOPLE * (name == "person" and names.isdisjoint(PEOPLE))] for name in sorted(names))
