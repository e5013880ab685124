"""The ops on the CPU. A function has its op's name and checked arguments; it allocates and launches."""

from typing import Any

from idealmax.core.op import OPS
from idealmax.cpu.calls import core, losses, maps, product, sampling, segments, state, top_k

FUNCTIONS: dict[str, Any] = {
    name: function
    for module in (core, losses, maps, product, sampling, segments, state, top_k)
    for name, function in vars(module).items()
    if name.replace("soft_", "") in OPS
}
