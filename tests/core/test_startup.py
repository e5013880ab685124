"""What importing and the first call load."""

HEAVY = {
    *("numba", "llvmlite", "scipy", "mpmath", "ml_dtypes", "rich", "matplotlib"),
    *("torch", "triton", "jax", "dask", "xarray", "pandas"),
}


def test_importing_loads_no_heavy_library(python):
    assert not HEAVY & set(python("import sys, idealmax; print(*sys.modules)").split())


def test_a_numpy_call_loads_no_other_array_library(python):
    loaded = set(python("import sys, idealmax; idealmax.softmax([1, 2]); print(*sys.modules)").split())
    assert not loaded & {"numba", "torch", "triton", "jax", "dask", "xarray", "pandas", "ml_dtypes"}


def test_the_edge_table_with_the_compiler_switched_off(python):
    script = """
        import warnings
        import numpy as np, idealmax, reference
        from edge_table import RUNS

        warnings.simplefilter("error")
        idealmax.warmup()
        for case, dtype in RUNS:
            x = np.array(case.x, dtype)
            for name in reference.FUNCTIONS:
                print(case.name, dtype, name)
                got = getattr(idealmax, name)(x, **case.options)
                assert got.dtype == dtype
                reference.check(name, got, x, bound=8, **case.options)
        x = np.zeros((3, 4), np.float32)
        print(idealmax.softmax(x, out=x) is x and (x == 0.25).all())
    """
    assert python(script, IDEALMAX_DISABLE_JIT="1").endswith("True")


def test_a_32_bit_python_takes_the_portable_path(python):
    script = """
        import sys, numpy as np
        sys.maxsize = 2**31 - 1
        import idealmax
        x = np.zeros(2)
        print(idealmax.softmax(x), idealmax.which("softmax", x).path, "llvmlite" in sys.modules)
    """
    assert python(script) == "[0.5 0.5] portable False"


def test_after_warmup_a_plain_call_compiles_nothing(python):
    script = """
        import numpy as np, idealmax
        idealmax.warmup()
        from idealmax.cpu import signature
        signature.compiled = None
        for dtype in (np.float32, np.float64):
            for shape, axis in [((4,), -1), ((9, 500), -1), ((300_000,), -1), ((5, 21, 100), 1)]:
                print(idealmax.softmax(np.zeros(shape, dtype), axis).dtype == dtype)
    """
    assert python(script).split() == ["True"] * 8
