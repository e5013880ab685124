import json

import numpy as np
import pytest
import scipy.special

import idealmax
from idealmax.ideal import audit, distance, naive

F32 = ["float32"]


def right(x, axis):
    return idealmax.softmax(x, axis)


def one_maximum(x, axis):
    return naive(x - x.max(), axis)


def drops_the_tail(x, axis):
    last = np.arange(x.shape[axis]) < max(128, x.shape[axis] // 16 * 16)
    return idealmax.softmax(x, axis, where=np.expand_dims(last, 1 - axis))


def flushes_small_entries(x, axis):
    y = right(x, axis)
    return np.where(y < 1e-30, 0, y)


def refuses_masks(x, axis):
    if np.isneginf(x).any():
        raise RuntimeError("no masks\nhere")
    return right(x, axis)


@pytest.mark.parametrize("function", ["softmax", "log_softmax", "logsumexp"])
def test_idealmax_passes(function):
    report = audit(
        getattr(idealmax, function),
        function=function,
        dtypes=["float16", "bfloat16", "float32", "float64", "uint8"],
    )
    for finding in report.findings:
        assert finding.error <= (1 if "16" in finding.dtype else 4), str(report)
    assert not report.differences


@pytest.mark.parametrize(
    ("fn", "kind", "problem", "entries"),
    [
        (naive, "offset", "returns NaN", 4),
        (one_maximum, "offset", "returns NaN", 8),
        (drops_the_tail, "ordinary", "", 262),
        (flushes_small_entries, "wide", "", 8),
        (refuses_masks, "masked", "raises RuntimeError: no masks here", 8),
        (lambda x, axis: right(x, -1), "ordinary", "", 8),
        (lambda x, axis: right(np.nan_to_num(x), axis), "nan", "hiding a NaN", 4),
        (lambda x, axis: right(x, axis).ravel(), "ordinary", "returns shape", 8),
        (lambda x, axis: None, "ordinary", "returns object", 4),
    ],
)
def test_planted_faults_are_found_with_a_small_input(fn, kind, problem, entries):
    finding = audit(fn, dtypes=F32)[kind, "float32"]
    assert finding.error > 1000
    assert problem in finding.problem
    assert finding.x.size <= entries


def test_float32_arithmetic_behind_a_float64_result_is_found():
    assert (
        audit(lambda x, axis: right(x.astype("f4"), axis), dtypes="float64")["ordinary", "float64"].error
        > 1e6
    )


def test_scipy_and_its_inputs_reproduce():
    report = audit(scipy.special.softmax, dtypes=["float16", "float32", "uint8"])
    assert report["long", "float32"].slices == "[[0.0] + [-17.0] * 999999] * 2"
    assert report["long", "float32"].error > 1e5
    assert report["long", "float16"].error > 100
    assert report["wide", "float32"].error > 30
    assert report["ordinary", "uint8"].problem == "returns NaN"
    assert {"infinite", "all dead", "masked array"} <= {f.kind for f in report.differences}
    for entry in json.loads(json.dumps(report.as_dict(), allow_nan=False))["findings"]:
        if not entry["convention"] and entry["error"]:
            rows = np.array(eval(entry["slices"], {"inf": np.inf, "nan": np.nan}), entry["dtype"])
            x = rows if entry["axis"] else rows.T.copy()
            with np.errstate(all="ignore"):
                error = distance(scipy.special.softmax(x, entry["axis"]), x, entry["axis"]).max()
            assert error == entry["slices_error"] >= 0.75 * entry["error"]


def test_a_convention_is_no_error():
    def strict(x, axis):
        return np.where((x == np.inf).any(axis, keepdims=True), np.nan, right(x, axis))

    report = audit(strict, dtypes=F32)
    assert report.max_ulp <= 4
    assert [f.kind for f in report.differences] == ["infinite"]
    assert "Conventions" in str(report)


def test_pytorch():
    torch = pytest.importorskip("torch")
    report = audit(lambda x, dim: x.log_softmax(dim), function="log_softmax", dtypes=["bfloat16", "float32"])
    assert report["ordinary", "bfloat16"].problem == ""
    assert report["dominant", "float32"].error > 1e6
    assert report["infinite", "float32"].problem == "returns NaN"
    assert (
        audit(torch.logsumexp, function="logsumexp", dtypes=["float64"])["dominant", "float64"].error > 1e15
    )


def test_jax_is_audited_in_float64_without_changing_its_settings():
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    assert audit(jax.nn.softmax, dtypes=["float64"])["ordinary", "float64"].error < 100
    assert jax.config.jax_enable_x64 == before
