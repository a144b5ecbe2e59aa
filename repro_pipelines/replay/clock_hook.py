"""Moving the wall clock of one Python process, by the seconds in TRAINING_CLOCK_OFFSET.

This file is copied beside the worker as sitecustomize.py, so every Python of a job runs it as it
starts. It needs only the standard library.

It moves what Python and NumPy report, and leaves the C library's clock alone. Native code computes
deadlines from that clock and hands them to the kernel, which would then wait for a year.
"""

from __future__ import annotations

import ctypes
import datetime
import gc
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

_NANOSECONDS = 10**9
_MEMORY_MAP = Path("/proc/self/maps")
_C_TIME = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.POINTER(ctypes.c_long))


class _TimeFunction:
    """Stands in for a function of `time`.

    Like the real one, it is pickled by its name, and does not become a method inside a class.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.__module__ = "time"
        self.__name__ = name
        self.__qualname__ = name
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __reduce__(self) -> str:
        return self.__name__


def _move_time(offset: int) -> None:
    """Move each function of `time` that reads the wall clock."""
    real = dict(vars(time))

    def seconds_or_now(seconds: float | None) -> float:
        return time.time() if seconds is None else seconds

    def fields_or_now(fields: tuple[Any, ...]) -> tuple[Any, ...]:
        return fields or (time.localtime(),)

    def offset_of(clock: int) -> int:
        return offset if clock == time.CLOCK_REALTIME else 0

    moved: dict[str, Callable[..., Any]] = {
        "time": lambda: real["time"]() + offset,
        "time_ns": lambda: real["time_ns"]() + offset * _NANOSECONDS,
        "clock_gettime": lambda clock: real["clock_gettime"](clock) + offset_of(clock),
        "clock_gettime_ns": lambda clock: (
            real["clock_gettime_ns"](clock) + offset_of(clock) * _NANOSECONDS
        ),
        "gmtime": lambda seconds=None: real["gmtime"](seconds_or_now(seconds)),
        "localtime": lambda seconds=None: real["localtime"](seconds_or_now(seconds)),
        "ctime": lambda seconds=None: real["ctime"](seconds_or_now(seconds)),
        "asctime": lambda *fields: real["asctime"](*fields_or_now(fields)),
        "strftime": lambda format, *fields: real["strftime"](format, *fields_or_now(fields)),
    }
    for name, function in moved.items():
        setattr(time, name, _TimeFunction(name, function))


def _move_datetime() -> None:
    """Have `datetime` read the moved clock. Its classes stay the same, and so do their pickles."""

    def today(cls: type[datetime.date]) -> datetime.date:
        return cls.fromtimestamp(time.time())

    def now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return cls.fromtimestamp(time.time(), tz)

    def utcnow(cls: type[datetime.datetime]) -> datetime.datetime:
        return now(cls, datetime.timezone(datetime.timedelta())).replace(tzinfo=None)

    _set_class_method(datetime.date, today)
    _set_class_method(datetime.datetime, now)
    _set_class_method(datetime.datetime, utcnow)


def _set_class_method(cls: type, function: Callable[..., Any]) -> None:
    """Replace a method of a built-in class, whose attributes can be set only in its real dict."""
    (attributes,) = gc.get_referents(vars(cls))
    attributes[function.__name__] = classmethod(function)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def _moved_c_time(result: Any) -> int:
    """Do what C's `time` does, by the moved clock."""
    seconds = int(time.time())
    if result:
        result[0] = seconds
    return seconds


# NumPy keeps only its address, so it must live as long as the process.
_MOVED_C_TIME = _C_TIME(_moved_c_time)


def _move_numpy_once_loaded() -> None:
    """Move `datetime64("today")` and `"now"`, for which NumPy's compiled core calls C's `time`."""
    create_module = ExtensionFileLoader.create_module

    def create_and_move(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        module = create_module(loader, spec)
        if spec.name.endswith("core._multiarray_umath") and _MEMORY_MAP.exists():
            _redirect_c_time(Path(loader.path).resolve())
        return module

    ExtensionFileLoader.create_module = create_and_move  # type: ignore[method-assign, assignment]


def _redirect_c_time(library: Path) -> None:
    """Point one library at the moved `time`, wherever the linker gave it the real one's address."""
    libc = ctypes.CDLL(None)
    real_address = bytes(ctypes.cast(libc.time, ctypes.c_void_p))
    moved_address = bytes(ctypes.cast(_MOVED_C_TIME, ctypes.c_void_p))
    for start, size in _data_mappings(library):
        position = ctypes.string_at(start, size).find(real_address)
        if position < 0:
            continue
        writable = mmap.PROT_READ | mmap.PROT_WRITE
        if libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(size), writable) == 0:
            ctypes.memmove(start + position, moved_address, len(moved_address))


def _data_mappings(library: Path) -> Iterator[tuple[int, int]]:
    """Yield the address and size of each part of a loaded library that is not code."""
    for line in os.fsdecode(_MEMORY_MAP.read_bytes()).splitlines():
        addresses, permissions, *_ = line.split()
        if line.endswith(str(library)) and permissions in ("r--p", "rw-p"):
            start, end = (int(address, 16) for address in addresses.split("-"))
            yield start, end - start


def _step_aside() -> None:
    """Let children find this file from any folder, and run the sitecustomize that it hides."""
    folder = Path(__file__).resolve().parent
    entries = os.environ["PYTHONPATH"].split(os.pathsep)
    entries = [str(folder) if Path(entry).resolve() == folder else entry for entry in entries]
    os.environ["PYTHONPATH"] = os.pathsep.join(entries)
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        hidden = module_from_spec(spec)
        sys.modules["sitecustomize"] = hidden
        spec.loader.exec_module(hidden)


if __name__ == "sitecustomize":
    try:
        _move_time(int(os.environ.get("TRAINING_CLOCK_OFFSET", 0)))
        _move_datetime()
        _move_numpy_once_loaded()
    except Exception as error:
        # Python would only print the error, and the replay would pass at the real time.
        sys.exit(f"Cannot move the clock: {error!r}")
    _step_aside()
