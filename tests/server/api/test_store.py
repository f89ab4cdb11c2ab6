import time
from types import SimpleNamespace

import pytest

from nolan_server.api.store import Store
from nolan_server.options import Options
from nolan_vllm.errors import Refusal


def stored(**options):
    Store(Options(**options)).install(handler := SimpleNamespace())
    return handler.msg_store


def test_the_oldest_go_when_the_bytes_run_out():
    messages = stored(store_mb=1)
    for name in "abc":
        messages[name] = ["x" * 400_000]
    assert [bool(messages.get(name)) for name in "abc"] == [False, True, True]
    with pytest.raises(Refusal, match="too large to store"):
        messages["d"] = ["x" * 2**20]


def test_an_entry_expires():
    messages = stored(store_hours=1e-6)
    messages["a"] = ["x"]
    time.sleep(0.01)
    assert messages.get("a") is None
