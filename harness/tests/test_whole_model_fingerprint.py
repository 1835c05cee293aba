"""Which modules the file that `apply` writes takes for the verified ones."""

import sys
from types import SimpleNamespace

import pytest
import torch

from duse_harness import models
from duse_harness.whole_model import model_with_kernels
from duse_harness.whole_model.fingerprint import fingerprint

FILES = {
    "net": """import dataclasses, functools, logging, torch
import fp_ops
SCALE, TABLE, LOG = 2, torch.tensor([1.0, 2.0]), logging.getLogger(__name__)
@dataclasses.dataclass
class Config:
    eps: float = 0.1
def times(factor):
    return lambda x: x * factor
@torch.no_grad()
def helper(x):
    return x + TABLE[0]
def unused(): return 1
class Base(torch.nn.Module):
    power = 2
    @property
    def shift(self): return 3
class Model(Base):
    def __init__(self):
        super().__init__()
        self.act, self.config, self._hidden = torch.tanh, Config(), times(5)
        self.inner, self.top = torch.nn.GRU(2, 2), functools.partial(torch.clamp, max=6)
    def forward(self, x, bias=7):
        from fp_late import late
        LOG.debug("a step")  # A comment.
        return late(fp_ops.op(helper(self.act(x)))) * SCALE
""",
    "fp_ops": "def op(x): return x.exp()",
    "fp_late": "def late(x): return x.sin()",
}


@pytest.fixture
def fingerprint_after(tmp_path_factory, monkeypatch):
    def of(old="", new=""):
        folder = tmp_path_factory.mktemp("model")
        monkeypatch.setattr(sys, "path", list(sys.path))
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        return fingerprint(models.load(str(folder / "net.py")).Model())

    return of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("torch.tanh", "torch.relu"),
        ("* SCALE", "/ SCALE"),
        ("LOG = 2", "LOG = 3"),
        ("[1.0, 2.0]", "[1.5, 2.0]"),
        ("x + TABLE", "x - TABLE"),
        ("x.exp()", "x.log()"),
        ("x.sin()", "x.cos()"),
        ("Config()", "Config(0.2)"),
        ("times(5)", "times(6)"),
        ("x * factor", "x + factor"),
        ("max=6", "max=5"),
        ("bias=7", "bias=8"),
        ("power = 2", "power = 3"),
        ("return 3", "return 4"),
        ("nn.GRU", "nn.RNN"),
    ],
)
def test_a_change_of_what_a_module_computes_shows(fingerprint_after, old, new):
    assert fingerprint_after(old, new) != fingerprint_after()


@pytest.mark.parametrize(
    ("old", "new"), [("A comment.", "Another.\n"), ("return 1", "return 2"), ("", "")]
)
def test_other_weights_a_comment_and_unused_code_do_not(fingerprint_after, old, new):
    assert fingerprint_after(old, new) == fingerprint_after()


def test_a_fixed_buffer_may_differ_only_by_its_type(monkeypatch):
    def masked(diagonal=0):
        module = torch.nn.Identity()
        module.register_buffer("mask", torch.full((4, 4), 0.3).tril(diagonal))
        return module

    used, task = [], SimpleNamespace(Model=masked, get_init_inputs=list)
    file = SimpleNamespace(WINNER=SimpleNamespace(reference=task), use_kernel=used.append)
    kernel = model_with_kernels.Kernel(
        file, dict.fromkeys("01", fingerprint(masked())), ["mask"], False
    )
    monkeypatch.setattr(model_with_kernels, "KERNELS", [kernel])
    model = torch.nn.Sequential(masked(1), masked().half())
    with pytest.warns(UserWarning, match="`0` is not the module that duse verified"):
        model_with_kernels.use_kernels(model)
    assert used == [model[1]]
