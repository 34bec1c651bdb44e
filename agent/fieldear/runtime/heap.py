"""When a process gives memory back to the kernel: a station does so early, and `analyze` late."""

import ctypes
import mmap
import re
from pathlib import Path

KEPT_BYTES = 32 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_UNCHANGED_LIBRARY = re.compile(
    rb"^(\w+)-(\w+) r-.p .*\.so[.\d]*\n(?:(?!Anonymous).*\n)*Anonymous: +0 kB\n"
    rb"(?:(?!Swap:).*\n)*Swap: +0 kB",
    re.MULTILINE,
)
"""A read-only mapping with no page of its own. One that the linker has written to has some."""


def share_one_heap() -> None:
    """A heap for each thread would keep each thread's own peak."""
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """Or glibc gives back a window's arrays, and the kernel clears new pages for the next one's."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # A laptop may have no glibc.
        mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, KEPT_BYTES)


def release_free_memory() -> None:
    """glibc would keep the holes that a loaded model or passing blocks leave in the heap."""
    ctypes.CDLL(None).malloc_trim(0)


def release_start_up_code() -> None:
    """Unmap the libraries' pages. Those that are still used come back from the file cache.

    Most were needed once, to load a model, say, and a kernel gives up mapped pages last.
    """
    for first, last in _UNCHANGED_LIBRARY.findall(Path("/proc/self/smaps").read_bytes()):
        start, end = int(first, 16), int(last, 16)
        ctypes.CDLL(None).madvise(*map(ctypes.c_size_t, (start, end - start)), mmap.MADV_DONTNEED)
