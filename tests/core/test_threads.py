"""Calls beside other threads, processes and libraries."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from core.layouts import LAYOUTS, assert_same_bits
from reference import FUNCTIONS

import idealmax
from idealmax.core.thread_count import cpu_quotas

COUNT = "import idealmax; print(idealmax.get_num_threads())"


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"IDEALMAX_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, 3),
        ({"OMP_NUM_THREADS": "5"}, 5),
        ({"OMP_NUM_THREADS": "7,2"}, 7),
        ({"IDEALMAX_NUM_THREADS": "", "OMP_NUM_THREADS": "5"}, 5),
    ],
    ids=str,
)
def test_the_default_count_follows_the_environment(python, variables, count):
    assert python(COUNT, **variables) == str(count)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_count_is_the_cpus_that_the_process_may_use(python):
    quotas = cpu_quotas("/proc/self/cgroup", "/sys/fs/cgroup")
    assert python(COUNT) == str(min([len(os.sched_getaffinity(0)), *quotas]))
    assert python(f"import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); {COUNT}") == "1"


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "50000 100000"}, [3, 1]),
        ("0::/not/mounted", {"cpu.max": "400000 100000"}, [4]),
        (
            "3:memory:/a\n2:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_quota(tmp_path, membership, files, quotas):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cpu_quotas(str(tmp_path / "membership"), str(tmp_path))) == quotas


@pytest.mark.skipif(sys.platform != "linux", reason="needs control groups")
def test_the_default_count_keeps_to_the_quota(python):
    script = """
        import builtins, io, os
        files = {"/proc/self/cgroup": "0::/", "/sys/fs/cgroup/cpu.max": "200000 100000"}
        real, os.sched_getaffinity = open, lambda _: range(64)
        fake = lambda path, *a, **k: io.StringIO(files[path]) if path in files else real(path, *a, **k)
        builtins.open = fake
        import idealmax
        print(idealmax.get_num_threads())
    """
    assert python(script) == "2"


@pytest.mark.parametrize("count", [1, 3, np.int64(2), 1000])
def test_any_count_works(set_threads, count):
    set_threads(count)
    assert idealmax.get_num_threads() == count
    assert (idealmax.softmax(np.zeros((1000, 1024), np.float32)) == 2**-10).all()


def test_a_call_releases_the_gil(set_threads):
    """With forced switches put off, the watcher can run only while the caller has let go."""
    set_threads(1)
    x = np.zeros((4000, 1024), np.float32)
    out = idealmax.softmax(x)
    seen_partly_written, finished = threading.Event(), threading.Event()

    def watch():
        while not finished.wait(1e-4):
            if len({float(out[row, 0]) for row in (0, 2000, -1)}) > 1:
                seen_partly_written.set()

    interval = sys.getswitchinterval()
    watcher = threading.Thread(target=watch)
    sys.setswitchinterval(100)
    try:
        watcher.start()
        for _ in range(1000):
            out[0, 0] = out[2000, 0] = out[-1, 0] = -1
            idealmax.softmax(x, out=out)
            if seen_partly_written.is_set():
                break
    finally:
        finished.set()
        sys.setswitchinterval(interval)
        watcher.join()
    assert seen_partly_written.is_set()


def test_many_callers_at_once(set_threads):
    set_threads(3)
    jobs = []
    for layout in LAYOUTS:
        for seed, name in enumerate(FUNCTIONS * 2):
            x = layout._replace(count=400_000 // layout.n).normal("float32", seed)
            function, options = getattr(idealmax, name), {"theta": seed / 3} if seed > 2 else {}
            jobs += [(function, x, layout.axis, options, function(x, layout.axis, **options))] * 6

    def run(job):
        function, x, axis, options, wanted = job
        assert_same_bits(function(x, axis, **options), wanted)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(run, jobs + jobs[::6] * 3))) == 270


def test_first_calls_from_many_threads_at_once(python):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, idealmax
        with ThreadPoolExecutor(6) as pool:
            results = pool.map(idealmax.softmax, np.zeros((6, 500, 1024), np.float32))
        print(all((y == 2**-10).all() for y in results))
    """
    assert python(script, IDEALMAX_NUM_THREADS="2") == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("busy", [False, True], ids=["after a call", "during another thread's calls"])
def test_a_forked_child_can_call(python, busy):
    script = f"""
        import os, signal, threading
        import numpy as np, idealmax
        x = np.random.default_rng(0).standard_normal((1000, 1000), np.float32)
        wanted, finished = idealmax.softmax(x), threading.Event()

        def keep_calling():
            while {busy} and not finished.is_set():
                idealmax.softmax(x)

        threading.Thread(target=keep_calling).start()
        statuses = set()
        for _ in range(8):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                os._exit(0 if all((idealmax.softmax(x) == wanted).all() for _ in range(3)) else 1)
            statuses.add(os.waitpid(child, 0)[1])
        finished.set()
        print(statuses, (idealmax.softmax(x) == wanted).all())
    """
    assert python(script, IDEALMAX_NUM_THREADS="3") == "{0} True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("delay", [0.003, 0.02, 0.05, 0.3])
def test_a_fork_during_another_threads_first_call(python, tmp_path, delay):
    script = f"""
        import os, signal, threading, time
        import idealmax
        threading.Thread(target=idealmax.warmup, daemon=True).start()
        time.sleep({delay})
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(idealmax.softmax([0.0, 0.0]).tolist() != [0.5, 0.5])
        print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert python(script, IDEALMAX_CACHE_DIR=str(tmp_path)) == "0"


@pytest.mark.skipif(not find_spec("gevent"), reason="needs gevent")
def test_under_gevent(python):
    script = """
        from gevent import monkey
        monkey.patch_all()
        import time, numpy as np, idealmax
        y = idealmax.softmax(np.zeros((1000, 1024), np.float32))
        time.sleep(0.01)
        print((y == 2**-10).all())
    """
    assert python(script, IDEALMAX_NUM_THREADS="2") == "True"


def test_calls_far_apart_wake_few_of_many_threads(python):
    script = """
        import time, psutil, numpy as np, idealmax
        x, before = np.zeros((1024, 1000), np.float32), psutil.Process().num_threads()
        for _ in range(3):
            time.sleep(0.03)
            idealmax.softmax(x)
        print(psutil.Process().num_threads() - before)
    """
    assert 1 <= int(python(script, IDEALMAX_NUM_THREADS="64")) <= 4


def test_many_threads_with_many_shapes(python):
    """Meant for a free-threaded Python above all."""
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, idealmax
        x = np.zeros(3000)

        def run(first):
            return all(abs(idealmax.logsumexp(x[:n]) - np.log(n)) < 1e-14 for n in range(first, len(x)))

        with ThreadPoolExecutor(5) as pool:
            print(all(pool.map(run, range(1, 11))))
    """
    assert python(script) == "True"


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_other_libraries_keep_their_thread_settings(python):
    script = """
        import os, numba, numpy as np, torch
        torch.set_num_threads(5)
        before = dict(os.environ), numba.config.NUMBA_NUM_THREADS
        import idealmax
        idealmax.set_num_threads(3)
        idealmax.softmax(np.zeros((1000, 1000), np.float32))
        print(torch.get_num_threads(), before == (dict(os.environ), numba.config.NUMBA_NUM_THREADS))
    """
    assert python(script) == "5 True"


def test_an_idle_process_uses_no_cpu(python):
    script = """
        import time
        import numpy as np, idealmax
        idealmax.softmax(np.zeros((1000, 1000), np.float32))
        time.sleep(0.3)
        before = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - before)
    """
    # One spinning worker would use the whole half second.
    assert float(python(script, IDEALMAX_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1")) < 0.02


def test_a_caller_that_flushes_subnormals_changes_no_result_and_keeps_its_mode(python):
    pytest.importorskip("torch")
    script = """
        import numpy as np, torch, idealmax, reference
        x = np.random.default_rng(0).integers(2**22, size=(2000, 333), dtype=np.int32).view(np.float32)
        idealmax.set_num_threads(3)
        torch.set_flush_denormal(True)
        y = idealmax.softmax(x, theta=1e39)
        print(x[0, 0] * np.float32(1) == 0)
        torch.set_flush_denormal(False)
        reference.check("softmax", y, x, theta=1e39)
    """
    assert python(script) == "True"
