"""Stored responses, bounded in bytes and in age. vLLM's own three dicts would only ever grow."""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from cachetools import TTLCache

from nolan_server.options import Options
from nolan_vllm.errors import Refusal, shown

EVENT_BYTES = 2048
OVERHEAD_BYTES = 16384


@dataclass(eq=False)
class Stored:
    """All that belongs to one response, so that it is kept or dropped whole."""

    messages: Any = None
    response: Any = None
    stream: Any = None  # a background stream's events, and vLLM's signal for them
    items: dict[str, Any] = field(default_factory=dict)
    size: int = OVERHEAD_BYTES


class Store:
    def __init__(self, options: Options) -> None:
        size, seconds = options.store_mb * 2**20, options.store_hours * 3600
        self.entries: TTLCache[str, Stored] = TTLCache(size, seconds, getsizeof=lambda entry: min(entry.size, size))
        self.by_item: WeakValueDictionary[str, Stored] = WeakValueDictionary()

    def install(self, handler: Any) -> None:
        handler.enable_store = True
        handler.msg_store, handler.response_store = Column(self, "messages"), Column(self, "response")
        handler.event_store = Column(self, "stream")

    def grow(self, response_id: str, size: int) -> None:
        if entry := self.entries.pop(response_id, None):
            entry.size += size
            self.entries[response_id] = entry

    def add_item(self, response_id: str, item: Any) -> None:
        if entry := self.entries.get(response_id):
            entry.items[item.id], self.by_item[item.id] = item, entry

    def resolved(self, item: Any) -> Any:
        """The output item that an `item_reference` stands for. Any other item is returned as it is."""
        if not (isinstance(item, dict) and item.get("type") in ("item_reference", None) and "role" not in item):
            return item
        self.entries.expire()
        if not isinstance(name := item.get("id"), str) or (entry := self.by_item.get(name)) is None:
            raise Refusal("input", f"the item {shown(name)} is not stored, or no longer; send the item itself")
        return entry.items[name]


class Column:
    """One field of every entry, as the dict that vLLM's handler expects."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name

    def get(self, response_id: str) -> Any:
        return getattr(self.store.entries.get(response_id), self.name, None)

    __getitem__ = get

    def __setitem__(self, response_id: str, value: Any) -> None:
        store = self.store
        if self.name == "messages":  # which vLLM stores first
            size = OVERHEAD_BYTES + len(msgspec.msgpack.encode(value, enc_hook=str))
            if size > store.entries.maxsize:
                raise Refusal("store", "the conversation is too large to store (--nolan-store-mb); set store to false")
            store.entries[response_id] = Stored(value, size=size)
        elif entry := store.entries.get(response_id):  # else it was dropped while it ran
            setattr(entry, self.name, value)
            if self.name == "response":
                store.grow(response_id, 4 * len(value.model_dump_json()))  # as Python's objects
                for item in value.output:
                    store.add_item(response_id, item)
