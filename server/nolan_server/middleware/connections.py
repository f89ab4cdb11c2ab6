"""Closing a connection whose headers never end, which uvicorn would keep open for ever."""

from typing import Any

HEADER_SECONDS = 60


def with_header_deadline(protocol: Any) -> Any:
    class Protocol(protocol):
        header_timer: Any = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._watch()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            self._watch()

        def connection_lost(self, error: Exception | None) -> None:
            super().connection_lost(error)
            self._stop_watching()

        def _watch(self) -> None:
            # uvicorn makes a new cycle when a request's headers are whole.
            if self.cycle is not None and not self.cycle.response_complete:
                self._stop_watching()
            elif self.header_timer is None:
                self.header_timer = self.loop.call_later(HEADER_SECONDS, self.transport.close)

        def _stop_watching(self) -> None:
            if self.header_timer is not None:
                self.header_timer.cancel()
                self.header_timer = None

    return Protocol
