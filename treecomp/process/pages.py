"""Get pages for machine code from the system. They are never both writable and executable."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import platform
import sys
import weakref
from typing import Any

if sys.platform == "win32":
    _MEM_COMMIT_AND_RESERVE = 0x3000
    _MEM_RELEASE = 0x8000
    _PAGE_READWRITE = 0x04
    _PAGE_EXECUTE_READ = 0x20
    _THIS_PROCESS = ctypes.c_void_p(-1)

    def allocate(size: int) -> Any:
        """Return a writable buffer, whose pages are given back when it is collected."""
        # Pages from `mmap` can never become executable here.
        address = _kernel32().VirtualAlloc(
            None, ctypes.c_size_t(size), _MEM_COMMIT_AND_RESERVE, _PAGE_READWRITE
        )
        if not address:
            raise ctypes.WinError(ctypes.get_last_error())
        buffer = (ctypes.c_char * size).from_address(address)
        release = weakref.finalize(
            buffer, _kernel32().VirtualFree, ctypes.c_void_p(address), ctypes.c_size_t(0), _MEM_RELEASE
        )
        release.atexit = False  # Other threads may still be running the code.
        return buffer

    def make_executable(address: int, size: int) -> None:
        pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
        old_protection = ctypes.c_uint32()
        if not _kernel32().VirtualProtect(*pages, _PAGE_EXECUTE_READ, ctypes.byref(old_protection)):
            raise ctypes.WinError(ctypes.get_last_error())
        _kernel32().FlushInstructionCache(_THIS_PROCESS, *pages)

    @functools.cache
    def _kernel32() -> ctypes.CDLL:
        library = ctypes.WinDLL("kernel32", use_last_error=True)
        library.VirtualAlloc.restype = ctypes.c_void_p
        return library

else:
    _FEWEST_BYTES_IN_HUGE_PAGES = 4 << 20  # As for NumPy's arrays. They spare a large model its TLB misses.
    _MADV_HUGEPAGE = 14  # Some builds of Python lack the name.

    def allocate(size: int) -> Any:
        """Return a writable buffer, whose pages are given back when it is collected."""
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        if sys.platform == "linux" and size >= _FEWEST_BYTES_IN_HUGE_PAGES:
            with contextlib.suppress(OSError):  # It is only a hint, which a kernel may not know.
                pages.madvise(_MADV_HUGEPAGE)
        return pages

    def make_executable(address: int, size: int) -> None:
        pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
        if _library(None).mprotect(*pages, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        # An ARM CPU does not by itself notice that its instructions have been written.
        if sys.platform == "darwin":
            _library(None).sys_icache_invalidate(*pages)
        elif platform.machine() == "aarch64":
            _library("libgcc_s.so.1")["__clear_cache"](
                ctypes.c_void_p(address), ctypes.c_void_p(address + size)
            )

    @functools.cache
    def _library(name: str | None) -> ctypes.CDLL:
        return ctypes.CDLL(name, use_errno=True)
