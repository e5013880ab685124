"""Interruptions, very many calls, and a very large array."""

import os

import numpy as np
import pytest
from reference import check_digits

import idealmax


def test_an_interrupt_leaves_the_library_usable(python):
    script = """
        import _thread, signal, threading
        import numpy as np, idealmax

        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = np.random.default_rng(0).standard_normal((300, 50_000), np.float32)
        idealmax.set_num_threads(3)
        first = idealmax.logsumexp(x)
        for delay in (0.02, 0.002, 0.01, 0.03):
            try:
                threading.Timer(delay, _thread.interrupt_main).start()
                while True:
                    idealmax.logsumexp(x)
            except KeyboardInterrupt:
                assert (idealmax.logsumexp(x) == first).all()
        print("usable")
    """
    assert python(script) == "usable"


def test_a_million_changing_calls_do_not_grow_memory(python):
    script = """
        import numpy as np, psutil, idealmax

        x = np.zeros(7000, np.float32)

        def resident_after(calls):
            for i in range(calls):
                n = 200 + (i % 6000 if i % 21 == 0 else i % 50) + i // 2000
                idealmax.logsumexp(x[:n], theta=1 + i / calls if i % 2 else None)
            return psutil.Process().memory_info().rss

        before = resident_after(300_000)
        print(resident_after(700_000) - before)
    """
    assert int(python(script)) < 8 * 2**20


@pytest.mark.skipif(not os.environ.get("IDEALMAX_TEST_HUGE"), reason="needs 5 GiB; set IDEALMAX_TEST_HUGE=1")
@pytest.mark.parametrize(("shape", "axis"), [((-1,), 0), ((-1, 16), 1), ((-1, 1024), 1), ((-1, 1024), 0)])
def test_more_entries_than_an_int32_counts(shape, axis):
    x = np.full(2**31 + 2**20, -np.inf, np.float16).reshape(shape)
    last = np.moveaxis(x, axis, -1)[(-1,) * (x.ndim - 1)]
    last[0], last[-1] = 0, 1
    assert idealmax.top_k(last, 1).indices == len(last) - 1
    idealmax.softmax(x, axis, out=x)
    check_digits(last[[0, 1, -2, -1]], [0.2689414214, 0, 0, 0.7310585786])
    assert np.count_nonzero(x.view(np.uint16)) == 2
