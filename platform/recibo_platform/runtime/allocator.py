"""Makes the C allocator return large freed buffers to the operating system."""

import contextlib
import ctypes

from recibo_contracts.limits import MIB

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MMAP_THRESHOLD_BYTES = 4 * MIB


def configure_allocator() -> None:
    """Give each buffer above `_MMAP_THRESHOLD_BYTES` its own mapping. This has an effect only with glibc.

    By default glibc raises that threshold up to 32 MiB, so freed copies of large payloads stay resident in its heap.
    """
    with contextlib.suppress(AttributeError):
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        set_option(_M_TRIM_THRESHOLD, 2 * _MMAP_THRESHOLD_BYTES)
