from functools import cache

import pytest

from tests.models.support.engine import Engine
from tests.models.support.families import DECODERS, FAMILIES


@pytest.fixture(scope="session")
def engine():
    engine = Engine()
    yield engine
    engine.close()


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A function from a family's name to its tiny checkpoint's folder and reference."""

    @cache
    def checkpoint(name):
        folder = tmp_path_factory.mktemp(name)
        return folder, (FAMILIES | DECODERS)[name].save(folder)

    return checkpoint
