"""What stops a run with a message and no traceback."""

from collections.abc import Sequence

LISTED = 20


class Problem(Exception):
    """Its message names the cause and the way out."""


def raise_all(problems: Sequence[str]) -> None:
    """Name every fault of the input at once, so that one round of editing mends it."""
    if problems:
        more = [f"... and {len(problems) - LISTED} more"] if len(problems) > LISTED else []
        raise Problem("\n".join([*problems[:LISTED], *more]))
