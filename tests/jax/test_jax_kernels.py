"""Compiled programs for one CPU run the kernels, and all others the formulas."""

import re
import subprocess
from functools import partial
from pathlib import Path
from shutil import which

import numpy as np
import pytest
from core.layouts import assert_same_bits
from portable import public_calls

import idealmax
from idealmax import grad
from idealmax.adapters.jax.library import with_64_bits

jax = pytest.importorskip("jax")
jnp, export = jax.numpy, pytest.importorskip("jax.export")
pytestmark = pytest.mark.usefixtures("quick_compiler")

RNG = np.random.default_rng(0)
X, TARGET = np.log(np.float32([[1, 1, 2], [1, 3, 4]])), np.array([0, 2])
FORMULA_ONLY = ("grad.jacobian",)


def launches(function, *arguments):
    """Those that the compiled program makes."""
    return (
        jax.jit(function).lower(*arguments).compile().as_text().count('custom_call_target="idealmax_launch"')
    )


def assert_same(got, wanted):
    for ours, theirs in zip(*map(jax.tree.leaves, (got, wanted)), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "name", [name for name in public_calls.CALLS if "sample" not in name and name not in FORMULA_ONLY]
)
def test_every_function_has_numpys_bits(name):
    given = public_calls.arrays()
    given["weight"] = np.float32([1, 2, 3, 5, 0.5])  # whose sum is exact
    call = partial(public_calls.CALLS[name], theta=0.7)
    traced = {key: value for key, value in given.items() if key != "ids" or "grad" not in name}
    compiled = jax.jit(lambda traced: call(given | traced)).lower(traced)
    assert "idealmax_launch" in compiled.as_text()
    assert_same(compiled.compile()(traced), call(given))


@pytest.mark.parametrize("name", public_calls.FORWARD)
def test_the_gradients_kernel_agrees_with_the_derivative(name):
    given = public_calls.arrays()
    given["x"][3, 2] = 0.9

    def loss(x, bias):
        y = jax.tree.leaves(public_calls.FORWARD[name](given | {"x": x}, theta=0.7, bias=bias))[0]
        return (jnp.where(jnp.isfinite(y), y, 0) * np.cos(np.arange(y.size)).reshape(y.shape)).sum()

    both = jax.jit(lambda *at: (jax.grad(loss, (0, 1))(*at), jax.jacfwd(loss, (0, 1))(*at)))
    for backwards, forwards in zip(*both(given["x"], given["full"][:, :1]), strict=True):
        np.testing.assert_allclose(backwards, forwards, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((3, 40_000), -1, "float32"),
        ((5000, 40), 0, "float32"),
        ((1000, 7), 1, "bfloat16"),
        ((6, 5, 40), (0, 2), "float32"),
        ((6, 5, 40), None, "int32"),
        ((), None, "float32"),
    ],
)
def test_layouts_and_types(shape, axis, dtype):
    x, where = (RNG.normal(size=shape) * 4).astype(dtype), RNG.random(shape[-1:]) < 0.9
    call = partial(idealmax.softmax, axis=axis, temperature=0.7, return_logsumexp=True)
    for ours, wanted in zip(jax.jit(call)(x, where=where), call(x, where=where), strict=True):
        assert_same_bits(ours, wanted.astype(ours.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_edge_table(dtype, monkeypatch):
    monkeypatch.setattr("idealmax.adapters.jax.host.serves", lambda *_: False)
    with with_64_bits(dtype == "float64"):
        public_calls.check_edge_table(jnp.asarray, np.asarray, dtype)


def test_a_losss_gradient_is_one_launch_with_numpys_bits():
    x, target = RNG.normal(size=(70, 300)).astype(np.float32), RNG.integers(300, size=70)
    target[3] = -100
    gradient = jax.grad(idealmax.cross_entropy)
    assert launches(gradient, x, target) == 1
    assert_same_bits(jax.jit(gradient)(x, target), grad.cross_entropy(x, target)[1])


def test_vmap_is_one_launch_outside_or_inside_grad():
    x, targets = RNG.normal(size=(4, 9, 5)).astype(np.float32), RNG.integers(9, size=(5, 4))
    wanted = grad.log_prob(1.0, x, targets.T, axis=1)
    each = partial(jax.vmap, in_axes=(2, 0))
    inside = jax.grad(lambda x, targets: each(idealmax.log_prob)(x, targets).sum())
    outside = each(jax.grad(lambda x, target: idealmax.log_prob(x, target).sum()), out_axes=2)
    for gradient in (inside, outside):
        assert launches(gradient, x, targets) == 1
        np.testing.assert_allclose(jax.jit(gradient)(x, targets), wanted, rtol=1e-6)


def test_vmap_over_other_arguments_than_x():
    x, ids = RNG.normal(size=6).astype(np.float32), RNG.integers(3, size=(4, 6))
    got = jax.vmap(lambda ids: idealmax.segment_softmax(jnp.asarray(x), ids, num_segments=3))(ids)
    assert_same(got, np.stack([idealmax.segment_softmax(x, row, num_segments=3) for row in ids]))
    assert jax.vmap(idealmax.softmax)(jnp.zeros((0, 3))).shape == (0, 3)


def test_scan_and_checkpoint():
    def total(x):
        step = jax.checkpoint(lambda carry, row: (carry + idealmax.logsumexp(row), None))
        return jax.lax.scan(step, 0.0, x)[0]

    assert launches(jax.grad(total), X)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(X), idealmax.softmax(X), rtol=1e-6)


def test_an_exported_program_needs_no_idealmax():
    rows = jax.ShapeDtypeStruct(export.symbolic_shape("rows, 3"), "float32")
    exported = export.export(jax.jit(idealmax.softmax))(rows)
    assert "idealmax_launch" not in exported.mlir_module()
    restored = export.deserialize(exported.serialize(vjp_order=1))
    np.testing.assert_allclose(restored.call(X), np.exp(X) / [[4], [8]], rtol=1e-6)
    np.testing.assert_allclose(
        jax.grad(lambda x: restored.call(x)[0, 2])(X)[0], [-1 / 8, -1 / 8, 1 / 4], rtol=1e-6
    )


def test_other_devices_get_the_formula():
    lowered = jax.jit(jax.grad(idealmax.cross_entropy)).trace(X, TARGET).lower(lowering_platforms=("tpu",))
    assert "idealmax_launch" not in lowered.as_text()


def test_debugging_modes():
    with jax.debug_nans(), jax.debug_infs(), jax.disable_jit():
        loss, dx = jax.value_and_grad(idealmax.cross_entropy)(jnp.asarray(X), TARGET)
        mapped = jax.vmap(idealmax.log_prob)(X, TARGET)
    np.testing.assert_allclose([loss, -mapped.mean()], 1.5 * np.log(2), rtol=1e-6)
    np.testing.assert_allclose(dx, [[-3 / 8, 1 / 8, 1 / 4], [1 / 16, 3 / 16, -1 / 4]], rtol=1e-6)


@pytest.mark.parametrize("name", ["cross_entropy", "log_prob", "logcumsumexp", "sparsemax", "top_k"])
def test_strict_promotion(name):
    def total(x, target):
        own = {"cross_entropy": [target], "log_prob": [target], "top_k": [2]}.get(name, [])
        return jax.tree.leaves(getattr(idealmax, name)(x, *own, temperature=2))[0].sum()

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        value, dx = jax.jit(jax.value_and_grad(total))(X, TARGET)
    np.testing.assert_allclose(value, total(X, TARGET), rtol=1e-6)
    assert np.isfinite(dx).all()


@pytest.mark.parametrize("n", [4, 2**18])
def test_an_eager_result_is_committed_if_x_is(n):
    x = jnp.zeros(n)
    assert not idealmax.softmax(x).committed
    assert idealmax.softmax(jax.device_put(x, jax.devices()[0])).committed


def test_sharded_arrays_stay_sharded(python):
    script = """
        import jax, numpy as np, idealmax
        from importlib import import_module
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        jax.config.update("jax_disable_most_optimizations", True)
        X, target = np.log(np.float32([[1, 1, 2], [1, 3, 4]])), np.array([0, 2])
        mesh = jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Auto,))
        x = jax.device_put(X, NamedSharding(mesh, P("batch")))
        compiled = jax.jit(idealmax.softmax).lower(x).compile()
        print("all-gather" in compiled.as_text(), compiled(x).sharding.spec[0])

        home = jax if hasattr(jax, "shard_map") else import_module("jax.experimental.shard_map")
        each = home.shard_map(idealmax.log_prob, mesh=mesh, in_specs=P("batch"), out_specs=P("batch"))
        gradient = jax.jit(jax.grad(lambda x: each(x, target).sum()))
        print("idealmax_launch" in gradient.lower(x).as_text(), np.round(float(gradient(x)[0, 0]), 4))

        mesh = jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Explicit,))
        with (getattr(jax, "set_mesh", None) or jax.sharding.use_mesh)(mesh):
            x, target = jax.device_put((X, target), NamedSharding(mesh, P("batch")))
            loss = lambda x, target: idealmax.cross_entropy(x, target, weight=[1, 1, 3])
            value, dx = jax.jit(jax.value_and_grad(loss))(x, target)
            print(np.round(float(value), 4), dx.sharding.spec[0])
            print(jax.jit(lambda x: idealmax.top_k(x, 2, temperature=0.5))(x).indices.sharding.spec[0])
    """
    printed = python(script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
    assert printed.split() == ["False", "batch", "True", "0.75", "0.8664", "batch", "batch"]


def test_the_compilation_cache_serves_another_process_which_may_end_while_it_runs(python, tmp_path):
    script = """
        import jax, numpy, idealmax
        hits = []
        jax.monitoring.register_event_listener(lambda event: hits.append(event.endswith("cache_hits")))
        run = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: idealmax.softmax(x), x))
        x = numpy.ones((1024, 512), "float32")
        print(run(x, 1).item(0), any(hits))
        run(x, 1000)
    """
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert [python(script, **settings) for _ in range(2)] == ["0.001953125 False", "0.001953125 True"]


@pytest.mark.skipif(not which("c++"), reason="it takes a compiler to read a header")
def test_the_handlers_offsets_are_those_of_jaxlibs_header(tmp_path):
    from idealmax.cpu import xla

    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    facts = [
        f"offsetof(XLA_FFI_{name}, {field}) == {offset}"
        for name, fields in xla.OFFSETS.items()
        for field, offset in fields.items()
    ]
    facts += [
        f"XLA_FFI_API_MAJOR == {xla.VERSION[0]}",
        f"XLA_FFI_Extension_Metadata == {xla._METADATA}",
        f"XLA_FFI_Error_Code_RESOURCE_EXHAUSTED == {xla._RESOURCE_EXHAUSTED}",
        f"XLA_FFI_Error_Code_FAILED_PRECONDITION == {xla._FAILED_PRECONDITION}",
    ]
    source = tmp_path / "check.cc"
    renamed = (
        "typedef __typeof__(*XLA_FFI_CallFrame::extension_start) XLA_FFI_Extension_Base;"  # in newer ones
    )
    source.write_text(
        f'#include "{header}"\n{renamed}\n' + "".join(f"static_assert({fact});\n" for fact in facts)
    )
    checked = subprocess.run(["c++", "-fsyntax-only", "-fpermissive", source], capture_output=True, text=True)
    assert not re.findall(r"error.*", checked.stderr)
    assert checked.returncode == 0


def test_a_program_from_another_process_is_refused_with_a_message():
    idealmax.softmax(jnp.zeros(3))
    assert launches(idealmax.softmax, X)
    unknown = jax.ffi.ffi_call("idealmax_launch", jax.ShapeDtypeStruct((3,), "float32"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="lowered in another process"):
        unknown(jnp.zeros(3), launch=np.zeros(6, np.int64)).block_until_ready()
