"""A call never depends on an earlier one."""

import os

import numpy as np
import pytest

import idealmax

# Each call differs from its function's first in one argument. A forked child gives its result in a fresh
# state.
SCRIPT = """
    import os, pickle, random
    import numpy as np, idealmax, idealmax.cpu
    from idealmax import grad

    x, other = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
    shared = {
        "x": [other, x.T, x[::-1], x.astype("f8"), x.view("i4"), x.astype(">f4"), np.ma.masked_less(x, 0)],
        "axis": [0, 1, np.array(0), np.array(1), np.int8(0), True, None, (0,), (1,), (0, 1), 2],
        "theta": [2, 0.5, 0.0, -1.0, np.array(2.0), np.array(3.0), np.float32(3), other[:, :1], np.nan],
        "temperature": [2, 0.5, 0],
        "where": [x > 0, other > 0, np.array(True), np.array(False), True, False, other],
        "bias": [other, other[0], np.array(1.0), np.array(np.nan), 1.0, -np.inf],
        "dtype": ["float32", "float64", np.float64, float, np.dtype("f4"), np.dtype("f8"), int],
    }
    numbers, flags = [1, 2, 3, *map(np.array, (1, 2, 3)), 9], [True, False, 1, 0, np.array(1), np.array(0)]
    functions = [
        (idealmax.softmax, {}, shared | {"return_logsumexp": flags}),
        (idealmax.logsumexp, {}, {"keepdims": flags, "axis": shared["axis"]}),
        (idealmax.top_k, {"k": 1}, {"k": numbers, "log": flags, "axis": shared["axis"]}),
        (idealmax.log_prob, {"index": np.arange(4)}, {"index": [*numbers, np.ones(4, int), np.full(4, 4)]}),
        (grad.logsumexp, {"dy": other[0]}, {"dy": [*numbers, other[1], 1.0, 2.0]}),
        (
            idealmax.cross_entropy,
            {"target": np.arange(4)},
            {"ignore_index": numbers, "reduction": ["sum", "none"], "label_smoothing": [0.25, 0.5, 0]},
        ),
    ]
    calls = [
        (function, {"x": x, **first, name: value})
        for function, first, changes in functions
        for name, values in changes.items()
        for value in values
    ]

    def outcome(function, arguments):
        try:
            result = function(**arguments)
        except (TypeError, ValueError, IndexError) as error:
            return repr(error)
        parts = result if isinstance(result, tuple) else [result]
        return [(part.dtype, part.shape, part.tobytes()) for part in parts]

    def fresh(call):
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.write(writing, pickle.dumps(outcome(*call)))
            os._exit(0)
        os.close(writing)
        with open(reading, "rb") as pipe:
            result = pickle.load(pipe)
        os.waitpid(child, 0)
        return result

    wanted = [fresh(call) for call in calls]
    for number in random.Random(0).choices(range(len(calls)), k=3000):
        assert outcome(*calls[number]) == wanted[number], calls[number]
    print(len({str(result) for result in wanted}))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_calls_in_any_order_give_what_each_gives_alone(python):
    assert int(python(SCRIPT)) > 50


def test_each_value_of_a_0d_array_counts():
    x = np.float32([[1, 2, 4], [0, 0, 0]])
    assert [idealmax.top_k(x, np.array(k)).values.shape[1] for k in (1, 2, 3)] == [1, 2, 3]
    for axis in (0, 1, 0):
        np.testing.assert_allclose(idealmax.softmax(x, np.array(axis)).sum(axis), 1, rtol=1e-6)


def test_each_value_of_a_0d_tensor_counts():
    torch = pytest.importorskip("torch")
    assert [len(idealmax.top_k(torch.arange(4.0), k).values) for k in torch.arange(1, 4)] == [1, 2, 3]
