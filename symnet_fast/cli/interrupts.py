"""Makes Ctrl-C end a command with the status 130, also while a library is being imported."""

import _thread
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STATUS, _RETRY_SECONDS = 130, 0.01


@contextmanager
def ending_at_ctrl_c() -> Iterator[None]:
    """Compiled modules swallow a KeyboardInterrupt as they load, and are left broken, so it waits for their import."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _interrupt_unless_importing)
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(_STATUS) from None
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _interrupt_unless_importing(_: int, frame: FrameType | None) -> None:
    callers = (caller for caller, _ in traceback.walk_stack(frame))
    if not any(caller.f_code.co_filename == "<frozen importlib._bootstrap>" for caller in callers):
        raise KeyboardInterrupt
    _thread.start_new_thread(_interrupt_again, ())  # threading's locks may be held by the code that was interrupted


def _interrupt_again() -> None:
    time.sleep(_RETRY_SECONDS)
    _thread.interrupt_main()
