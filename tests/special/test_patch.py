"""`special.patch()` reaches every name for SciPy's functions, and gives each back."""

import importlib.util
import sys
from types import ModuleType

import numpy as np
import pytest
import scipy.special

from idealmax import special

NAMES = ("softmax", "log_softmax", "logsumexp")
OURS, THEIRS = ([getattr(module, name) for name in NAMES] for module in (special, scipy.special))


def in_scipy():
    return [getattr(scipy.special, name) for name in NAMES]


@pytest.fixture
def new_module(monkeypatch):
    def imported(source):
        module = ModuleType(f"user_{len(sys.modules)}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(source, vars(module))
        return module

    return imported


def test_every_name_is_ours_in_the_block_and_scipys_after_it(new_module):
    before = new_module("from scipy.special import logsumexp as lse, softmax")
    with special.patch():
        during = new_module("from scipy.special import log_softmax as normalise")
        assert in_scipy() == [before.softmax, during.normalise, before.lse] == OURS
        assert before.softmax([0, np.inf]).tolist() == [0, 1]
    assert in_scipy() == [before.softmax, during.normalise, before.lse] == THEIRS
    assert [getattr(special, name) for name in NAMES] == OURS


def test_names_that_the_user_chose_are_left_alone(new_module):
    user = new_module("from idealmax.special import softmax; from scipy.special import logsumexp")
    with special.patch():
        user.logsumexp = max
    assert (user.softmax, user.logsumexp) == (special.softmax, max)


def test_blocks_nest_and_end_on_an_exception():
    with special.patch():
        with pytest.raises(ZeroDivisionError), special.patch():
            _ = 1 / 0
        assert in_scipy() == OURS
    assert in_scipy() == THEIRS


def test_lazy_modules_stay_unloaded(monkeypatch, tmp_path):
    (path := tmp_path / "lazy.py").write_text("raise AssertionError('loaded')")
    spec = importlib.util.spec_from_file_location("lazy", path)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "lazy", module)
    monkeypatch.setitem(sys.modules, "blocked", None)
    with special.patch():
        assert in_scipy() == OURS


def test_only_a_call_patches_and_a_bare_one_lasts(python):
    python("""
        import gc, scipy.special
        from scipy.special import logsumexp as lse
        from idealmax import special
        assert lse is scipy.special.logsumexp is not special.logsumexp
        special.patch()
        with special.patch():
            gc.collect()
        assert lse is scipy.special.logsumexp is special.logsumexp
    """)
