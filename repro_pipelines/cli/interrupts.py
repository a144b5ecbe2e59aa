"""Ending with one line and exit code 130 on Ctrl-C, wherever the command has got to.

This is imported before anything else, so it needs only the standard library.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_EXIT_CODE = 130

_signal_pipe: int | None = None
_was_interrupted = False


def raise_if_interrupted() -> None:
    """Raise KeyboardInterrupt if Ctrl-C has been pressed.

    Dagster sets a handler of its own, and libraries turn an interruption into errors of theirs. The
    signal's number still reaches a pipe, whoever handles it.
    """
    global _was_interrupted
    if _signal_pipe is not None:
        with suppress(BlockingIOError):
            _was_interrupted |= signal.SIGINT in os.read(_signal_pipe, 2**16)
    if _was_interrupted:
        raise KeyboardInterrupt


@contextmanager
def one_line_on_interrupt() -> Iterator[None]:
    """Watch for Ctrl-C, and report it in place of whatever it has caused."""
    global _signal_pipe
    _signal_pipe, writing = os.pipe()
    os.set_blocking(_signal_pipe, False)
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    sys.unraisablehook = _raise_interrupt_again
    try:
        try:
            yield
        except Exception:
            raise_if_interrupted()
            raise
        finally:
            # All that is left is to say so and to tidy up, which another Ctrl-C should not spoil.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        if "--json" in sys.argv:
            print('{"error": "Interrupted."}')
        print("Interrupted.", file=sys.stderr)
        # If the interruption passed through an exec(), Python would end itself with the signal in
        # place of this code. Another exec() makes it forget.
        exec("")
        sys.exit(_EXIT_CODE)


def _raise_interrupt_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Send a Ctrl-C once more that landed in a finalizer, where Python would print and drop it."""
    if issubclass(unraisable.exc_type, KeyboardInterrupt):
        import threading

        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(unraisable)
