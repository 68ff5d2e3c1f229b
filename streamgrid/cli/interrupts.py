"""Ctrl-C ends a command with one word, wherever it lands."""

from __future__ import annotations

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_RETRY_SECONDS = 0.05


@contextmanager
def interruptible() -> Iterator[None]:
    """After Ctrl-C the block ends with `KeyboardInterrupt`, whatever libraries made of it.

    One that lands in an import or in compiled code comes back as another error, and one that lands
    in a callback or a finaliser is printed and dropped.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupted, usual_hook, muted = False, sys.unraisablehook, logging.root.manager.disable
    retries: list[threading.Timer] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        # Dask and asyncio log each task that they have to abandon.
        logging.disable()
        raise KeyboardInterrupt

    def dropped(error: sys.UnraisableHookArgs) -> None:
        if not interrupted:
            usual_hook(error)
        elif isinstance(error.exc_value, KeyboardInterrupt):
            retries.append(threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal.SIGINT]))
            retries[-1].start()

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = dropped
    try:
        yield
    except Exception:
        if not interrupted:
            raise
    finally:
        for retry in retries:
            retry.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = usual_hook
        logging.disable(muted)
    if interrupted:
        raise KeyboardInterrupt
