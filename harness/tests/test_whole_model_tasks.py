"""From a model's modules to tasks that stand alone."""

import subprocess
import sys
import textwrap

import pytest
import torch

from duse_harness.devices import Device
from duse_harness.messages import TaskFault
from duse_harness.whole_model import shares
from duse_harness.whole_model.construction import Construction
from duse_harness.whole_model.cut import Tree
from duse_harness.whole_model.draws import HELPERS, draw_like
from duse_harness.whole_model.expressions import Expressions
from duse_harness.whole_model.extraction import Extractor
from duse_harness.whole_model.placement import Placer
from duse_harness.whole_model.step import Steps, draw_cases, load_model_file
from duse_harness.whole_model.task_file import execute

NORM = """
class Norm(nn.Module):
    def __init__(self, eps=1e-5, index=0):
        super().__init__()
        self.weight, self.eps, self.index = nn.Parameter(torch.ones(8)), eps, index
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps) * self.weight
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(shares, "SECONDS", 0)
    monkeypatch.setattr(sys, "path", list(sys.path))


def model_file(folder, above, init, forward, inputs="torch.randn(4, 8)"):
    folder.mkdir(exist_ok=True)
    (folder / "net.py").write_text(f"""import torch
from torch import nn
{textwrap.dedent(above)}
class Model(nn.Module):
    def __init__(self):
        super().__init__(); {init}
    def forward(self, x):
        return {forward}
def get_inputs(): return [{inputs}]
def get_init_inputs(): return []
""")
    return load_model_file(str(folder / "net.py"))


def extract(file, *modules, is_training=False, precision="fp32"):
    extractor = Extractor(file, Construction(), Steps(Device(), precision, is_training))
    return extractor.extract({"top": None, "least_share": 0, "modules": list(modules)})


def tasks_of(file, *modules, **options):
    found = extract(file, *modules, **options)
    assert found["skipped"] == []
    return {" ".join(task["modules"]): task["text"] for task in found["tasks"]}


def test_modules_share_a_task_by_what_they_do_and_not_by_their_index_or_shape(tmp_path):
    init = "self.a, self.b, self.c = Norm(index=0), Norm(1e-3), Norm(index=2)"
    tasks = tasks_of(model_file(tmp_path, NORM, init, "self.c(self.b(self.a(x))[:2])"))
    assert sorted(tasks) == ["a c", "b"]
    assert [case[0].shape for case in draw_cases(execute(tasks["a c"]))] == [(4, 8), (2, 8)]
    assert execute(tasks["b"]).Model().eps == 1e-3


def test_modules_with_other_constants_get_tasks_of_their_own(tmp_path):
    masked = """
    class Masked(nn.Module):
        def __init__(self, diagonal):
            super().__init__(); self.register_buffer("mask", torch.ones(4, 8).tril(diagonal))
        def forward(self, x): return x * self.mask
    """
    init = "self.s = nn.Sequential(Masked(0), Masked(1), Masked(0))"
    assert sorted(tasks_of(model_file(tmp_path, masked, init, "self.s(x)"))) == ["s.0 s.2", "s.1"]


def test_a_task_holds_the_code_of_a_package_and_runs_without_it(tmp_path):
    files = {
        "__init__": "from .layer import *",
        "ops": "import math\nSCALE = math.sqrt(2)\ndef act(x):\n    return x.tanh() * SCALE",
        "other": "SCALE = 3\nif SCALE > 1:\n    def act(x): return x * SCALE\n"
        "else:\n    def act(x): return x",
        "layer": """from __future__ import annotations
import dataclasses, enum, torch, typing
import pack.ops
from .other import act
if typing.TYPE_CHECKING:
    from missing import Array
class Kind(enum.Enum):
    WIDE = 2
@dataclasses.dataclass
class Config:
    kind: Kind
class Model(torch.nn.Module):
    def __init__(self, config: Config):
        super().__init__(); self.config = config
    def forward(self, x: Array) -> Array:
        from .ops import act as local
        é = "ü"; return local(act(pack.ops.act(x))) * self.config.kind.value
""",
    }
    (tmp_path / "pack").mkdir()
    for name, text in files.items():
        (tmp_path / f"pack/{name}.py").write_text(text)
    init = "self.a = pack.Model(pack.Config(pack.Kind.WIDE))"
    text = tasks_of(model_file(tmp_path, "import pack", init, "self.a(x)"))["a"]
    check = "x = torch.ones(1); print(float(Model()(x)))"
    alone = subprocess.run([sys.executable, "-c", text + check], capture_output=True, text=True)
    wanted = (torch.tensor(1.0).tanh() * 2**0.5 * 3).tanh() * 2**0.5 * 2
    assert float(alone.stdout) == pytest.approx(float(wanted)), alone.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_registry_and_a_scripted_function_are_copied(tmp_path):
    above = """
    ACTS = {}
    def register(function):
        ACTS[function.__name__] = function
        return function
    @register
    def cube(x): return x ** 3
    @torch.jit.script
    def double(x): return 2 * x
    class Act(nn.Module):
        def forward(self, x): return double(ACTS["cube"](x))
    """
    task = execute(tasks_of(model_file(tmp_path, above, "self.a = Act()", "self.a(x)"))["a"])
    assert float(task.Model()(torch.tensor(2.0))) == 16


def test_a_module_that_was_changed_after_its_construction_is_written_as_it_is(tmp_path):
    pair = """
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.act, self.gain = nn.Linear(8, 8), nn.Linear(8, 8), nn.ReLU(), 1
        def forward(self, x): return self.b(self.act(self.a(x))) * self.gain
    """
    init = (
        "self.p = p = Pair(); p.gain, p.act, p.b.weight, p.b.bias = 3, nn.ELU(2), p.a.weight, None;"
        " p.a.bias.requires_grad_(False); nn.init.normal_(p.a.weight, 0, 5)"
    )
    model = execute(tasks_of(model_file(tmp_path, pair, init, "self.p(x)"), "p")["p"]).Model()
    assert (model.gain, model.act.alpha, model.b.bias) == (3, 2, None)
    assert model.b.weight is model.a.weight and not model.a.bias.requires_grad
    assert model.a.weight.std() > 2


def test_a_constructor_whose_arguments_cannot_be_written_is_left_out(tmp_path):
    made = """
    class Made(nn.Module):
        def __init__(self, make):
            super().__init__(); self.inner, self.gain = make(), nn.Parameter(torch.randn(8))
            self.register_buffer("mask", torch.ones(8, 8).triu(1), persistent=False)
        def forward(self, x): return self.inner(x) * self.gain @ self.mask
    """
    init = "self.m = Made(lambda: nn.Sequential(nn.Linear(8, 8), Norm(0.5)))"
    file = model_file(tmp_path, NORM + textwrap.dedent(made), init, "self.m(x)")
    model = execute(tasks_of(file, "m")["m"]).Model()
    assert model.state_dict().keys() == file.Model().m.state_dict().keys()
    assert model.inner[1].eps == 0.5 and torch.equal(model.mask, torch.ones(8, 8).triu(1))


def test_each_argument_gets_a_parameter_and_keeps_its_layout_and_its_gradient(tmp_path):
    mixer = """
    class Mixer(nn.Module):
        def forward(self, x, scale=2, pair=None, unused=7, **more):
            return x * scale * (pair[0] + pair[1] if pair else 1) + (more.get("shift") or 0)
    """
    forward = "self.m(x.T), self.m(x, pair=(x.detach(), x[:, ::8]), shift=0.5)"
    file = model_file(tmp_path, mixer, "self.m = Mixer()", forward)
    text = tasks_of(file, is_training=True)["m"]
    assert "def forward(self, x, scale=2, pair=None, unused=7, shift=None):" in text
    first, second = draw_cases(execute(text))
    assert first[0].stride() == (1, 8) and first[1:] == [2, None, 7, None]
    assert [own.requires_grad for own in (second[0], *second[2])] == [True, False, True]


def test_a_module_that_cannot_be_a_task_gives_way_to_its_children(tmp_path):
    cached = """
    class Cache: pass
    class Cached(nn.Module):
        def __init__(self):
            super().__init__(); self.inner = nn.Linear(8, 8)
        def forward(self, x, cache): return self.inner(x)
    """
    found = extract(model_file(tmp_path, cached, "self.c = Cached()", "self.c(x, Cache())"), "c")
    reason = "it is called with an object of the class Cache"
    assert found["skipped"] == [{"modules": ["c"], "reason": reason}]
    assert [task["modules"] for task in found["tasks"]] == [["c.inner"]]


def test_a_copy_that_gives_other_results_is_no_task(tmp_path):
    init = "self.s = nn.Sequential(nn.ReLU()); self.s[0].register_forward_hook(lambda *a: a[2] + 1)"
    found = extract(model_file(tmp_path, "", init, "self.s(x)"), "s")
    assert "other results" in found["skipped"][0]["reason"]


def test_a_module_that_only_makes_a_view_is_no_task(tmp_path):
    init = "self.f, self.r = nn.Flatten(0), nn.ReLU(inplace=True)"
    found = extract(model_file(tmp_path, "", init, "self.r(self.f(x))"))
    assert found["skipped"] == [{"modules": ["f"], "reason": "it computes nothing"}]
    assert [task["modules"] for task in found["tasks"]] == [["r"]]


def test_a_module_that_works_in_place_is_no_task_for_training(tmp_path):
    file = model_file(tmp_path, "", "self.r = nn.ReLU(inplace=True)", "self.r(x)")
    assert "changes its input in place" in extract(file, is_training=True)["skipped"][0]["reason"]


def test_a_device_is_written_as_it_is():
    written = Expressions(Construction(), replays=True)
    assert written.of(torch.device("cuda", 0)) == 'torch.device("cuda:0")'


def test_a_model_with_no_modules_is_its_own_task(tmp_path):
    task = execute(tasks_of(model_file(tmp_path, "", "pass", "x.exp()"))[""])
    assert float(task.Model()(torch.zeros(1))) == 1


def test_a_low_precision_is_written_into_the_task(tmp_path):
    file = model_file(tmp_path, NORM, "self.a = Norm()", "self.a(x)")
    task = execute(tasks_of(file, precision="bf16")["a"])
    assert task.Model().weight.dtype == task.get_inputs()[0].dtype == torch.bfloat16


def test_a_pattern_that_fits_nothing_is_told_the_classes(tmp_path):
    with pytest.raises(TaskFault, match="`Nrom`. The classes are Model, Norm"):
        extract(model_file(tmp_path, NORM, "self.a = Norm()", "self.a(x)"), "Nrom")


def test_time_goes_to_the_module_that_spends_it_forwards_or_backwards(tmp_path, monkeypatch):
    slow = """
    clock = [0.0]
    class Spend(torch.autograd.Function):
        @staticmethod
        def forward(context, x, now, later):
            clock[0] += now; context.later = later
            return x * 2
        @staticmethod
        def backward(context, above):
            clock[0] += context.later
            return above * 2, None, None
    class Slow(nn.Module):
        def __init__(self, *costs):
            super().__init__(); self.costs = costs
        def forward(self, x): return Spend.apply(x, *self.costs)
    """
    forward = "self.b(Spend.apply(self.a(x), 1, 1))"
    file = model_file(tmp_path, slow, "self.a, self.b = Slow(1, 5), Slow(2, 0)", forward)
    monkeypatch.setattr(shares.time, "perf_counter", lambda: file.clock[0])
    for is_training, wanted in ((False, [0.25, 0.25, 0.5]), (True, [0.2, 0.6, 0.2])):
        steps = Steps(Device(), "fp32", is_training)
        [found] = shares.measure_shares(file.Model(), ["a", "b"], draw_cases(file), steps)
        assert list(found.values()) == pytest.approx(wanted)


def test_the_cut_lies_between_a_block_and_its_layers():
    def module(**children):
        new = type("Own", (torch.nn.Module,), {})()
        for name, child in children.items():
            new.add_module(name, child)
        return new

    def linear():
        return torch.nn.Linear(1, 1)

    block = module(
        norm=module(),
        attention=module(qkv=linear(), out=torch.nn.Sequential(linear(), torch.nn.Dropout())),
        mlp=torch.nn.Sequential(linear(), torch.nn.GELU(), linear()),
    )
    model = module(blocks=torch.nn.Sequential(block), head=linear())
    names = dict(model.named_modules())
    tree = Tree(model, dict.fromkeys(names, 1 / len(names)))
    units = ["blocks.0.norm", "blocks.0.attention", "blocks.0.mlp", "head"]
    assert tree.units_below("") == units
    assert tree.matching(["Linear", "*.mlp"])[2:] == ["blocks.0.mlp", "head"]


def test_a_draw_keeps_what_makes_a_tensor_valid():
    def drawn(tensor):
        task = execute(
            "import torch\n" + "\n".join(HELPERS.values()) + f"\nx = {draw_like(tensor)}"
        )
        assert (task.x.shape, task.x.dtype) == (tensor.shape, tensor.dtype)
        return task.x

    mask = drawn(torch.full((32, 32), -torch.inf, dtype=torch.float16).triu(1))
    assert mask.unique().tolist() == [-torch.inf, 0] and (mask == 0).any(-1).all()
    assert (mask == 0).triu(1).any()
    assert drawn(torch.arange(3, 40)).sort().values.tolist() == list(range(3, 40))
    offsets = drawn(torch.tensor([0, 5, 9, 64], dtype=torch.int32))
    assert (offsets[0], offsets[-1]) == (0, 64) and (offsets.diff() >= 0).all()
    for ignored in (-100, 255):
        labels = drawn(torch.tensor([[ignored, 0, 1, 2]] * 100))
        assert set(labels.unique().tolist()) == {ignored, 0, 1, 2}
    assert drawn(torch.arange(500.0).cos()).abs().max() <= 1
    assert 15 < drawn(20 * torch.randn(1000)).std() < 25
    assert drawn(torch.tensor(0.5)) > 0 and not drawn(torch.zeros(0, 3)).numel()


def test_a_task_finds_its_modules_in_a_model_that_has_changed(tmp_path):
    text = tasks_of(model_file(tmp_path, NORM, "self.a = Norm()", "self.a(x)"))["a"]
    init = "self.a, self.s = Norm(1e-6), nn.Sequential(Norm(index=1))"
    file = model_file(tmp_path / "later", NORM, init, "self.s(self.a(x)[:, None].expand(4, 2, 8))")
    placement = Placer(file, file.Model(), Steps(Device(), "fp32", False)).place(execute(text))
    assert list(placement["modules"]) == ["s.0"] and placement["needs_dense_inputs"]
