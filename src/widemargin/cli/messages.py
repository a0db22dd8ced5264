"""What the commands say, and how they end."""

import atexit
import gc
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

# Control codes could drive the terminal, and the others reorder a line's text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
INTERRUPTED, PIPE_CLOSED = 130, 141  # the statuses that a shell gives for those signals


def plain(text: object) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: object) -> None:
    print(plain(text), file=sys.stderr)


def _warning_printer() -> Callable[..., None]:
    """Each text is said once, however many folds or chunks repeat it."""
    say_once = cache(say)
    return lambda message, *_: say_once(f"Warning: {message}")


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Imports and rows make many objects and no garbage. Scanning them slows a short command."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def as_command(prefix: str = "Error: ") -> Iterator[None]:
    """A user's mistake ends in one line and status 1."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), _seldom_collecting():
            warnings.showwarning = _warning_printer()
            yield
            sys.stdout.flush()
        return
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        sys.exit(PIPE_CLOSED)
    except MemoryError:
        reason = "There is not enough memory for this job."
    except OSError as error:
        reason = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (ValueError, ImportError, RuntimeError) as error:  # the last: a GPU is missing or full
        reason = " ".join(str(error).split())
    say(prefix + reason)
    sys.exit(1)


def check_outputs(outputs: list[str | None], spared: list[str]) -> None:
    """Refuse before the work, not after it."""
    taken = [os.path.realpath(path) for path in spared if path != "-"]
    for output in filter(None, outputs):
        path = os.path.realpath(output)
        is_ordinary = os.path.isfile(path) or not os.path.exists(path)
        if is_ordinary and path in taken:
            raise ValueError(f"{output} is named twice, and writing it would lose the other file.")
        if os.path.isdir(path):
            raise ValueError(f"{output} is a folder. Name a file.")
        if is_ordinary and not os.access(os.path.dirname(path), os.W_OK):
            raise ValueError(f"{output} cannot be written: its folder is missing or read-only.")
        taken.append(path)
