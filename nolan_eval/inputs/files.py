"""From question files to questions whose images are there."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nolan_eval.inputs.rows import read_rows
from nolan_eval.tasks import Question, check_images, first_images


class Files(NamedTuple):
    paths: Sequence[Path]
    folder: Path | None  # where the images are, if not beside each file
    suffix: str
    limit: int | None

    def questions(self, truth: Callable[[str], str] = str, **options: Any) -> list[Question]:
        """One part a file. `truth` reads an answer's cell, and may raise ValueError. All faults are named at once."""
        questions: list[Question] = []
        places: dict[Path, str] = {}
        problems: list[str] = []
        paths = dict.fromkeys(self.paths)
        stems = Counter(path.stem for path in paths)
        for path in paths:
            rows = read_rows(path, problems, **options)
            images = [(self.folder or path.parent) / row.image.replace("\\", "/") for row in rows]
            chosen, part = first_images(images, self.limit), path.stem if stems[path.stem] == 1 else str(path)
            for row, image in zip(rows, images, strict=True):
                try:
                    answer = truth(row.answer)
                except ValueError as error:
                    problems.append(f"{row.place}: {error}, got {row.answer!r:.60}")
                    continue
                if image in chosen:
                    places.setdefault(image, row.place)
                    prompt = f"{row.question} {self.suffix}".strip()
                    questions.append(Question(part=part, image=image, prompt=prompt, truth=(answer,)))
        check_images(places, problems)
        return questions
