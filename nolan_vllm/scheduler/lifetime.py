"""The engine ends with the process that started it, even if that one is killed."""

import multiprocessing
import os
import threading


def exit_with_parent() -> None:
    """vLLM's workers watch the engine in the same way. An engine inside a script's own process needs nothing."""
    parent = multiprocessing.parent_process()
    if parent is None or not multiprocessing.current_process().name.startswith("EngineCore"):
        return

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
