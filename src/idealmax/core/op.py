"""The description of one function, from which each adapter derives all that it needs.

A call's `arguments` are one tuple: the `COMMON` seven, then the function's `own`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from idealmax.core.scores import Array, Scores

T = TypeVar("T")
Arguments = Sequence[Any]


class Rule(Enum):
    """A shape rule: how an argument or a result lines up with x."""

    ENTRIES = auto()
    """x's shape."""
    BROADCAST = auto()
    """Any shape that broadcasts to x's."""
    SLICES = auto()
    """x's shape without the axes."""
    RESIZED = auto()
    """x's shape with another length along the axes: 1, k, or the number of segments."""
    POSITIONS = auto()
    """The axis alone."""
    DRAWS = auto()
    """`SLICES` and a new last axis."""
    MATRIX = auto()
    """`SLICES` and the axis twice."""
    TOTAL = auto()
    """No axes."""

    def pick(self, per_axis: Sequence[T], axes: Sequence[int]) -> list[T]:
        """Of something for each of x's axes, what belongs to this rule, less the new axis at its end."""
        along = [per_axis[a] for a in axes]
        across = [item for a, item in enumerate(per_axis) if a not in axes]
        return {
            Rule.SLICES: across,
            Rule.DRAWS: across,
            Rule.MATRIX: across + along,
            Rule.POSITIONS: along,
            Rule.TOTAL: [],
        }.get(self, list(per_axis))


class Argument(NamedTuple):
    name: str
    type: str
    """As in PyTorch's operator schemas, which saved programs hold: only add arguments at the end."""
    rule: Rule | None = None
    """None for one that is no array, or whose rule `Op.rules` works out."""
    option: bool = False
    """Whether it is a per-slice option, which the user may give with or without the axes."""


class Result(NamedTuple):
    rule: Rule
    length: Any = 1
    """Of the axis that x does not have, under `RESIZED` and `DRAWS`."""
    dtype: str | None = None
    """None for the call's result type."""

    def shape(self, x_shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
        if self.rule is Rule.RESIZED:
            return tuple(self.length if a in axes else size for a, size in enumerate(x_shape))
        shape = tuple(self.rule.pick(x_shape, axes))
        if self.rule is Rule.MATRIX:
            return (*shape, shape[-1])
        return (*shape, self.length) if self.rule is Rule.DRAWS else shape


LIKE_X, PER_SLICE = Result(Rule.ENTRIES), Result(Rule.SLICES)

COMMON = (
    Argument("x", "Tensor", Rule.ENTRIES),
    Argument("axis", "int[]"),
    Argument("theta", "Tensor?", Rule.BROADCAST, option=True),
    Argument("temperature", "Tensor?", Rule.BROADCAST, option=True),
    Argument("where", "Tensor?", Rule.BROADCAST),
    Argument("bias", "Tensor?", Rule.BROADCAST),
    Argument("dtype", "ScalarType?"),
)
X, AXIS, THETA, TEMPERATURE, WHERE, BIAS, DTYPE, OWN = range(len(COMMON) + 1)
"""Their places in `arguments`, and where the function's own begin."""

OPS: dict[str, Op] = {}
"""Every `Op`, by name."""


class Op:
    """A function. Subclass it, fill in what applies, and make one instance."""

    name: str
    """Also that of its kernels, and of its PyTorch operator."""
    own: tuple[Argument, ...] = ()
    result = LIKE_X
    returns: Any = None
    """The named tuple that holds several results, if there is one."""
    public = True
    """Whether it gets an operator. If not, a transformation runs its `parts`, or never meets it."""
    parts: tuple[tuple[Op, tuple[Any, ...]], ...] = ()
    """For each result, an op and own arguments that give it alone."""
    one_axis = False
    """Whether it counts positions, so that a slice must lie along exactly one axis."""
    takes_out = False
    """Whether its CPU kernel takes, last, an array to write the first result into."""
    random = False
    """Whether its last argument is the user's `rng`, which `check` turns into uniform numbers."""
    detached = False
    """Whether its results carry no gradient, so that it takes arguments that have one as constants."""
    reduces = False
    """Whether `run` sums and rounds the first result, which `formula` gives in the working type."""

    logits: tuple[str, ...] = ("x",)
    """The arguments that the score options apply to."""
    from_result = False
    """Whether `gradient` and `derivative` need only the result, which then takes x's place."""
    shifts = False
    """Whether the result moves with a constant that is added to the scores."""
    grouped = False
    """Whether it normalises groups within a slice, each of which has its own peak."""

    formula: Callable[..., Any]
    """`(scores, *own)`: the results in Array API operations, which serve wherever there is no kernel."""
    gradient: Callable[..., Any]
    """`(scores, dy, *own)`: the formula of its function in `idealmax.grad`, as accurate as the kernels."""
    derivative: Callable[..., Any]
    """`(point, dy, *own)`: the gradient for the scores, such that PyTorch and JAX can differentiate it.

    It must be linear in `dy`. With gradients for other arguments too, it is a dict by their names.
    """

    summarise: Callable[..., Any]
    """`(scores, chunk, *own)`: a `chunks.Summary` of a part of each slice. Without it, none may be split."""
    conclude: Callable[..., Any]
    """`(summary, theta, *own)`: the results from the merged summary, with the axes kept."""
    normalise: Callable[..., Any]
    """`(scores, summary)`: a chunk of the result that is like x, if there is one."""

    def __init__(self) -> None:
        OPS[self.name] = self
        self.arguments = (*COMMON, *self.own)
        self.names = tuple(argument.name for argument in self.arguments)
        self.options = tuple(place for place, argument in enumerate(self.arguments) if argument.option)
        self.differentiable = hasattr(self, "derivative")
        if self.differentiable:
            self.grad = self.backward = self.gradient_op()

    def __reduce__(self) -> tuple[Any, ...]:
        return op_named, (self.name,)

    def results(self, *own: Any) -> tuple[Result, ...]:
        return (self.result,)

    def rules(self, *own: Any) -> dict[str, Rule]:
        """The shape rule of each argument that may be an array."""
        return {argument.name: argument.rule for argument in self.arguments if argument.rule}

    def check(self, call: Any, *own: Any) -> tuple[Any, ...]:
        """The own arguments, checked with the help of a `library.Call`. They must pass again unchanged."""
        return own

    def run(self, library: Any, scores: Scores, *own: Any) -> Any:
        """The results for checked arguments. Work on values per slice can go around `library.compute`."""
        return library.compute(self, scores, *own)

    def kernel_name(self, own: Arguments) -> str:
        return self.name

    def gradient_op(self) -> Gradient:
        """It becomes `grad`, behind `idealmax.grad`, and `backward`, which autograd runs."""
        return Gradient(self, self.gradient, self.from_result)

    def backward_arguments(self, name: str, *own: Any) -> tuple[Any, ...]:
        """What `backward` takes after `dy`, to give the gradient for the one of `logits` so named."""
        return own

    def merge(self, parts: Any, whole: Any, axes: tuple[int, ...], theta: Any, *own: Any) -> dict[str, Array]:
        """From summaries side by side along the axes, and the whole's state: the rest of its summary.

        Here and in `conclude`, None stands in for each own argument that is an array.
        """
        return {}


class Gradient(Op):
    """An op's function in `idealmax.grad`. It takes `dy`, then the forward function's own arguments."""

    own_too: tuple[Argument, ...] = ()

    def __init__(
        self, forward: Op, formula: Callable[..., Any], from_result: bool = False, suffix: str = ""
    ) -> None:
        self.forward, self.formula, self.from_result = forward, formula, from_result
        self.name, self.one_axis = f"grad_{forward.name}{suffix}", forward.one_axis
        self.own, self.logits = (Argument("dy", "Tensor"), *forward.own, *self.own_too), forward.logits
        super().__init__()

    def dy(self, dy: Any, *own: Any) -> Result:
        """`dy` is shaped as the forward function's first result is."""
        return self.forward.results(*own[: len(self.forward.own)])[0]

    def rules(self, *own: Any) -> dict[str, Rule]:
        return self.forward.rules(*own[1 : 1 + len(self.forward.own)]) | {"dy": self.dy(*own).rule}

    def check(self, call: Any, dy: Any, *own: Any) -> tuple[Any, ...]:
        if self.from_result and call.scores.bias is not None:  # the bias is already in the result
            call.scores = call.scores._replace(bias=None)
        own = self.forward.check(call, *own)
        return call.dy(dy, self.dy(dy, *own)), *own


def op_named(name: str) -> Op:
    return OPS[name]


def packed(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def unpacked(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)
