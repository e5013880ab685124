"""The kernels for other processors than this one."""

import platform

import pytest

from idealmax.cpu.simd.target import TARGET, describe

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86-64 host")

AVX2 = "+avx,+avx2,+fma,+f16c"
AVX512 = AVX2 + ",+avx512f,+avx512bw,+avx512dq,+avx512vl"

RUN = """
    import numpy as np, idealmax, reference
    from core.worst_rows import BOUND, worst_error
    from edge_table import RUNS
    from idealmax.cpu.simd.target import TARGET

    rng = np.random.default_rng(0)
    shapes = [((70, 7), 1), ((9, 333), 1), ((2, 40_003), 1), ((23, 141), 0), ((5000, 3), 0)]
    for i, dtype in enumerate(reference.DTYPES):
        for j, (shape, axis) in enumerate(shapes):
            name, x = reference.FUNCTIONS[(i + j) % 3], rng.normal(0, 8, shape)
            for values in (x, x + 1000, np.sort(x, axis), np.where(x > 9, x, -np.inf)):
                values = values.astype(dtype)
                reference.check(name, getattr(idealmax, name)(values, axis), values, axis, bound=BOUND[dtype])
    for n in range(1, 601):
        x = rng.normal(0, 8, (2, n)).astype("float32")
        reference.check("softmax", idealmax.softmax(x), x, bound=3)
    assert worst_error("softmax") <= 3 and worst_error("logsumexp") <= 3
    for case, dtype in RUNS:
        if set(case.options) <= {"theta"}:
            x = np.full((2, 300), -np.inf, dtype)
            x[:, : len(case.x)], theta = case.x, np.full((2, 1), case.options.get("theta", 1.0))
            reference.check("softmax", idealmax.softmax(x, theta=theta), x, theta=theta)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    reference.check("logsumexp", idealmax.logsumexp(halves), halves, bound=0)

    x = rng.normal(0, 4, (3, 3000)).astype("float32")
    best = np.argsort(-x)[:, :5]
    assert (idealmax.top_k(x, 5).indices == best).all()
    assert (idealmax.sample(x, top_k=5, size=9, rng=0)[..., None] == best[:, None]).any(-1).all()
    print(TARGET.name, TARGET.vector_bytes)
"""

ASSEMBLE = """
    from functools import partial
    import numpy as np, idealmax
    from idealmax.cpu import compiler, driver, signature
    from idealmax.cpu.simd import target

    variants, compiled = [], signature.compiled
    signature.compiled = lambda variant: variants.append(variant) or compiled(variant)
    idealmax.softmax(np.zeros((70, 7), "float32"))
    idealmax.log_softmax(np.zeros((70, 700), "float16"), theta=-1)
    idealmax.logsumexp(np.zeros((5000, 70)), 0)

    target.PROCESSOR = target.PROCESSOR[0], "skylake-avx512", {features!r}
    target.TARGET = target.describe(target.PROCESSOR[0], {features!r})
    compiler._machine.cache_clear()
    for variant in variants:
        module = compiler.optimised({{"work": (3, partial(driver.work, variant))}})
        listing = compiler._machine().emit_assembly(module)
        print("%zmm" in listing and "vfmadd" in listing and "fmaf" not in listing)
"""


@on_x86
def test_a_generic_processor(python):
    assert python(RUN, IDEALMAX_TARGET="generic") == "generic 16"


@pytest.mark.skipif(TARGET.name != "AVX-512", reason="needs more than AVX2")
def test_avx2(python):
    assert python(RUN, IDEALMAX_TARGET="avx2") == "AVX2 32"


def test_an_unknown_target(python):
    with pytest.raises(AssertionError, match="IDEALMAX_TARGET must be avx2 or generic, not 'sse'"):
        python("import idealmax; idealmax.softmax([1.0])", IDEALMAX_TARGET="sse")


@pytest.mark.skipif(TARGET.name == "AVX-512", reason="the other tests have these lanes")
def test_the_lane_counts_of_avx512(python):
    assert python(RUN, IDEALMAX_TEST_VECTOR_BYTES="64") == f"{TARGET.name} 64"


@on_x86
def test_avx512_compiles_to_its_widest_registers(python):
    listed = python(ASSEMBLE.format(features=AVX512), IDEALMAX_TEST_VECTOR_BYTES="64")
    assert listed.split() == ["True"] * 3


@pytest.mark.parametrize(
    ("triple", "features", "name"),
    [
        ("arm64-apple-darwin24", "", "NEON"),
        ("x86_64-unknown-linux-gnu", "+avx,-avx2,+fma", "generic"),
        ("x86_64-unknown-linux-gnu", AVX2 + ",+avx512f", "AVX2"),
        ("x86_64-pc-windows-msvc", AVX512, "AVX-512"),
    ],
)
def test_the_target_follows_from_the_features(triple, features, name):
    assert describe(triple, features).name == name
