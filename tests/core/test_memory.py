"""A call needs its result and little else, and touches no byte outside its arrays."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from core.layouts import LAYOUTS, SPREAD, assert_same_bits
from reference import DTYPES, FUNCTIONS

import idealmax

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and calls mprotect")

MIB = 2**20

# `x` has 2**24 entries, so that even a full-size mask would pass the 8 MiB of scratch.
CALLS = {
    "rows": "softmax(x.reshape(-1, 1024))",
    "short rows": "log_softmax(x.reshape(-1, 16), out=x.reshape(-1, 16))",
    "one slice": "softmax(x)",
    "one slice in place": "softmax(x, out=x)",
    "one float16 slice": "softmax(half)",
    "float16 rows": "softmax(half.reshape(-1, 1024))",
    "logsumexp": "logsumexp(x.reshape(-1, 1024))",
    "logsumexp of everything": "logsumexp(x.reshape(64, 64, -1).T, None)",
    "first axis": "softmax(x.reshape(4096, -1), 0, out=out.reshape(4096, -1))",
    "long first axis": "softmax(x.reshape(-1, 4), 0)",
    "long float16 first axis": "softmax(half.reshape(-1, 64), 0)",
    "middle axes": "log_softmax(x.reshape(16, 16, 16, -1), (1, 2))",
    "transposed": "softmax(x.reshape(-1, 1024).T)",
    "permuted": "logsumexp(x.reshape(64, 256, -1).transpose(2, 0, 1), 0)",
    "wider result": "softmax(half.reshape(-1, 1024), dtype='float32')",
    "full options": "softmax(x, theta=0.7, where=mask, bias=out)",
    "broadcast options": (
        "softmax(x.reshape(4, 4, 1024, -1), temperature=np.ones((4, 1, 1, 1)), "
        "where=mask[:2**20].reshape(1024, -1), bias=out[:4096].reshape(4, 1, 1, -1))"
    ),
    "bias of another type": "softmax(half.reshape(-1, 1024), bias=out.reshape(-1, 1024))",
    "masked array": "softmax(np.ma.array(x, mask=mask, copy=False))",
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_needs_its_result_and_8_mib(python, call):
    script = f"""
        import ctypes, re
        from pathlib import Path
        import numpy as np
        from idealmax import log_softmax, logsumexp, softmax

        def status(field):
            return 1024 * int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

        x, out, half = (np.full(2**24, 0.5, dtype) for dtype in ("float32", "float32", "float16"))
        mask = np.tile([True, False], 2**23)
        {call}
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        before = status("VmRSS")
        y = {call}
        print(status("VmHWM") - before - (0 if "out=" in {call!r} else y.nbytes))
    """
    few_per_slice = 4 * 4 * 2**20 if "-1, 16" in call else MIB
    assert int(python(script, IDEALMAX_NUM_THREADS="4")) <= 8 * MIB + few_per_slice


def guarded(array, at_end):
    """A copy of `array` that ends just before a page that may not be touched, or starts just after one."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    raw = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(raw.ctypes.data + start), ctypes.c_size_t(page), 0)
            == 0
        )
    start = page + (room - array.nbytes if at_end else 0)
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def call_beside_protected_pages(dtype):
    """Return how many calls were made. One that strays kills the process."""
    calls = 0
    for layout in LAYOUTS:
        widths = {11: range(1, 34), 333: range(34, 140, 7), 27: (1, 2, 27)}.get(layout.n, [layout.n])
        counts = (2, 3) if layout.n > 1000 else (1, 2, 7, 17, 67, *[layout.count] * (layout.axis == 0))
        for n, count, name in ((n, count, name) for n in widths for count in counts for name in FUNCTIONS):
            x = layout._replace(n=n, count=count).normal(dtype)
            every_option = {"theta": layout.arrange(np.full((count, 1), 0.7)), "where": x < 3, "bias": x}
            for options in [{}, every_option] if (name, dtype, layout) in SPREAD else [{}]:
                function = getattr(idealmax, name)
                wanted = function(x, layout.axis, **options)
                for at_end in (False, True):
                    moved = {key: guarded(value, at_end) for key, value in options.items()}
                    out = guarded(np.zeros_like(wanted), at_end)
                    assert_same_bits(function(guarded(x, at_end), layout.axis, out=out, **moved), wanted)
                    calls += 1
    return calls


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_beside_protected_pages(python, dtype):
    assert (
        int(python(f"import core.test_memory as t; print(t.call_beside_protected_pages({dtype!r}))")) > 1000
    )
