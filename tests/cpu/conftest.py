import pytest

from idealmax.cpu import runtime, signature


@pytest.fixture
def variants_of(monkeypatch):
    """A function that runs a call, and lists the variants that the compiled entry chose for it."""
    chosen, compiled = [], signature.compiled
    monkeypatch.setattr(signature, "compiled", lambda variant: chosen.append(variant) or compiled(variant))

    def run(call):
        for item in runtime._kept:  # a signature whose list of variants is empty asks for each again
            if isinstance(owner := getattr(item, "__self__", None), signature.Signature):
                owner.table[0] = 0
        chosen.clear()
        call()
        return list(chosen)

    return run
