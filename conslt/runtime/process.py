"""Every process-wide side effect.

`configure_process` is for the entry points of ConSLT's own processes: the command line, Ray workers and benchmarks.
Code that the Python API reaches uses the context managers, which restore the caller's state.
"""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_GC_THRESHOLD = 50_000


def configure_process() -> None:
    """Call before importing torch, which reads the environment variables."""
    _configure_gc()
    _configure_malloc()
    # By default, OpenMP's idle threads spin 30 times longer, on cores that other processes need.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # For bfloat16 on a CPU, oneDNN and torch each cache 1,024 kernels (1 GB), although batch shapes rarely recur.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")


def _configure_gc() -> None:
    """Collect less often, and not at exit: the libraries create a million long-lived objects.

    Tensors are still freed immediately, since training creates no reference cycle that holds one.
    """
    gc.set_threshold(_GC_THRESHOLD)
    # Triton, which torch's compiler imports, prints a report of leaks unless its objects are collected at exit.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())


def _configure_malloc() -> None:
    """Keep glibc from unmapping each large tensor, whose pages the next step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def release_free_memory() -> None:
    """Return malloc's free pages to the system, before a phase whose allocations would not fit into them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def enable_verbose_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logger = logging.getLogger("conslt")
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG)


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`. On exit, restore the whole environment, including what a library changed meanwhile."""
    saved = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved)


@contextmanager
def silence_loggers(*names: str) -> Iterator[None]:
    """Raise the level of libraries' loggers, unless ConSLT's own is verbose. Restore it on exit."""
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    if not logging.getLogger("conslt").isEnabledFor(logging.DEBUG):
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
