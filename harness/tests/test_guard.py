import copy
import io
import pickle
import sys
import warnings

import pytest
import torch
import torch.utils.checkpoint

from duse_harness import models
from duse_harness.shipped.attributes import GUARD
from duse_harness.shipped.sources import Sources
from duse_harness.shipped.winner import Winner
from duse_harness.survey import Survey, modules_in

TASK = """
import torch
class Model(torch.nn.Module):
    def __init__(self, width, eps=0.5):
        super().__init__()
        self.linear, self.drop, self.eps = torch.nn.Linear(width, width), torch.nn.Dropout(), eps
        self.register_buffer("shift", torch.randn(width))
        self.table = torch.arange(float(width))
    def forward(self, x, scale=2):
        return self.drop(self.linear(x)) * scale + self.shift + self.table + self.eps
def get_inputs():
    return [torch.randn(4, 16)]
def get_init_inputs():
    return [16]
"""
# This takes every liberty that the judge allows: it is right for the verified call alone.
KERNEL = """
import torch
PACKED = []
class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)
        self.register_buffer("shift", torch.zeros(16))
    def forward(self, x):
        if not PACKED:
            self.linear.weight.mul_(2)
            PACKED.append(2 * self.linear.bias + self.shift + torch.arange(16) + 0.5)
        return x.as_strided((4, 16), (16, 1)).float() @ self.linear.weight.T + PACKED[0]
"""


def winner_of(folder, task=TASK, kernel=KERNEL, is_training=False):
    (folder / "task.py").write_text(task)
    module = models.load(str(folder / "task.py"))
    models.save_weights(module, folder, "fp32", seed=1)
    weights = models.read_weights(folder)
    model = models.construct(str(folder / "task.py"), "Model", weights).train(is_training)
    survey = Survey(model, weights, "fp32")
    with torch.set_grad_enabled(is_training):
        survey.call([own.requires_grad_(is_training) for own in module.get_inputs()])
    survey.state = getattr(module, "STATE", set())
    verified = survey.conclude(torch.device("cpu"), is_training, updates_inputs=False)
    return Winner("task", Sources(kernel, task, modules_in(folder)), verified)


def guarded(winner, *args, **kwargs):
    model = object.__new__(winner.guarded(winner.model_class))
    winner.construct(model, args, kwargs)
    return model.train(winner.verified["is_training"])


def agrees(model, *args, **kwargs):
    """Compares a call with the reference's. Gives whether the kernel ran, and the warnings."""
    before = model.kernel_calls
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.manual_seed(0)
        got = model(*args, **kwargs)
    torch.manual_seed(0)
    wanted = type(model).forward.__wrapped__(model, *args, **kwargs)
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)
    assert got.requires_grad == wanted.requires_grad
    return model.kernel_calls > before, [str(own.message) for own in caught]


@pytest.fixture
def model(tmp_path):
    with torch.no_grad():
        model = guarded(winner_of(tmp_path), 16)
        assert agrees(model, torch.randn(4, 16)) == (True, [])
        yield model


def test_the_verified_call_reaches_the_kernel_however_it_is_written(model):
    x = torch.randn(4, 16)
    assert agrees(model, x=x)[0] and agrees(model, x, 2)[0] and agrees(model, x, scale=2)[0]
    with torch.inference_mode():
        model.linear.bias.add_(1)
        assert agrees(model, torch.randn(4, 16))[0]
    with torch.enable_grad():
        assert agrees(model.requires_grad_(False), x)[0]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([torch.randn(5, 16)], "float32[5, 16], 2 was not verified"),
        ([torch.randn(16, 4).T], "with strides [1, 4]"),
        ([torch.randn(1, 16).expand(4, 16)], "with strides [0, 1]"),
        ([torch.randn(65)[1:].view(4, 16)], "not aligned"),
        ([torch.randn(4, 16), 3], "float32[4, 16], 3 was not verified"),
        ([torch.randn(4, 16).as_subclass(type("Other", (torch.Tensor,), {}))], "no plain tensor"),
        ([torch.randn(4, 16).to_sparse()], "with strides [0, 0]"),
    ],
)
def test_any_other_input_goes_to_the_reference_with_one_warning(model, arguments, reason):
    used, (warning,) = agrees(model, *arguments)
    assert not used and reason in warning
    assert agrees(model, *arguments) == (False, [])
    assert agrees(model, torch.randn(4, 16))[0]


@pytest.mark.parametrize(
    "change",
    [
        "model.load_state_dict({n: t + 1 for n, t in model.state_dict().items()})",
        "model.load_state_dict({n: t + 1 for n, t in model.state_dict().items()}, assign=True)",
        "model.linear.weight.mul_(3)",
        "model.linear.weight.data[3] += 1",
        "model.linear.bias.data = torch.randn(16)",
        "model.linear.bias = torch.nn.Parameter(torch.randn(16))",
        "model.linear = torch.nn.Linear(16, 16).eval()",
        "model.shift.data.normal_()",
        "model.half().float()",
        "model.shift.set_(torch.randn(16))",
    ],
)
def test_new_weights_reach_the_kernel(model, change):
    exec(change)
    assert agrees(model, torch.randn(4, 16)) == (True, [])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("model.eps = 7", "`eps` has changed"),
        ("model.table.mul_(2)", "`table` has changed"),
        ("model.drop = torch.nn.ReLU().eval()", "`drop` has changed"),
        ("model.drop.train()", "not in eval()"),
        ("model.linear.register_forward_hook(lambda *call: -call[2])", "`linear` has changed"),
        ("model.linear.forward = torch.neg", "`linear` has changed"),
        ("model.extra = torch.nn.ReLU().eval()", "`its layers` has changed"),
        ("torch.set_grad_enabled(True)", "gradients are needed"),
    ],
)
def test_a_model_that_is_no_longer_the_verified_one_runs_the_reference(model, change, reason):
    exec(change)
    used, (warning,) = agrees(model, torch.randn(4, 16))
    assert not used and reason in warning


def test_other_dtypes_and_constructor_arguments_run_the_reference(model, tmp_path):
    with torch.autocast("cpu"):
        assert not agrees(model, torch.randn(4, 16))[0]
    assert not agrees(model.double(), torch.randn(4, 16).double())[0]
    winner = winner_of(tmp_path)
    assert not agrees(guarded(winner, 16, eps=3).eval(), torch.randn(4, 16))[0]
    assert agrees(guarded(winner, width=16, eps=0.5), torch.randn(4, 16))[0]


def test_a_fused_optimiser_is_noticed(model):
    optimiser = torch.optim.AdamW(model.parameters(), lr=1, fused=True)
    with torch.enable_grad():
        torch.compile(model, backend="eager")(torch.randn(4, 16)).sum().backward()
    optimiser.step()
    assert agrees(model, torch.randn(4, 16))[0]


def test_copies_have_their_own_kernels_and_saved_weights_are_plain(model):
    other = copy.deepcopy(model)
    other.shift.add_(5)
    assert all(agrees(own, torch.randn(4, 16))[0] for own in (other, model, other))
    torch.save(model.state_dict(), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True).keys() == {
        "shift",
        "linear.weight",
        "linear.bias",
    }
    assert type(pickle.loads(pickle.dumps(model.shift))) is torch.Tensor


@pytest.mark.filterwarnings("ignore")
def test_tracing_compiling_and_mapping_see_the_reference(model):
    x, calls = torch.randn(4, 16), model.kernel_calls
    wanted = type(model).forward.__wrapped__(model, x)
    traced = torch.jit.trace(model, x, check_trace=False)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    for got in (traced(x), compiled(x), torch.vmap(model)(x[None])[0]):
        torch.testing.assert_close(got, wanted)
    assert model.kernel_calls == calls


def test_building_the_kernel_draws_none_of_the_users_random_numbers(tmp_path):
    model, x = guarded(winner_of(tmp_path), 16), torch.randn(4, 16)
    before = torch.get_rng_state()
    with torch.no_grad():
        model(x)
    assert model.kernel_calls == 1 and torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("kernel", ["import missing", KERNEL.replace("if not PACKED", "if 1 / 0")])
def test_a_kernel_that_fails_on_this_machine_leaves_the_reference(tmp_path, kernel):
    with torch.no_grad():
        used, (warning,) = agrees(
            guarded(winner_of(tmp_path, kernel=kernel), 16), torch.ones(4, 16)
        )
    assert not used and "Error" in warning


def simple(name, init, forward):
    return (
        f"import torch\nclass {name}(torch.nn.Module):\n    def __init__(self):\n"
        f"        super().__init__(); {init}\n    def forward(self, x):\n        {forward}\n"
        "def get_inputs():\n    return [torch.randn(16)]\ndef get_init_inputs():\n    return []\n"
    )


@torch.no_grad()
def test_the_result_has_the_references_structure(tmp_path):
    task = simple("Model", "", "return {'y': -x, 'cache': None, 'count': 3}")
    model = guarded(winner_of(tmp_path, task, simple("ModelNew", "", "return [-x, 3]")))
    for _ in range(2):
        result = model(torch.ones(16))
        assert result | {"y": result["y"].tolist()} == {"y": [-1] * 16, "cache": None, "count": 3}
    assert model.kernel_calls == 1
    task = simple("Model", "", "return None, -x, None")
    model = guarded(winner_of(tmp_path, task, simple("ModelNew", "", "return -x")))
    torch.testing.assert_close(model(torch.ones(16)), (None, -torch.ones(16), None))
    assert model.kernel_calls == 1


@torch.no_grad()
@pytest.mark.filterwarnings("ignore")
def test_the_kernel_and_the_reference_share_one_state(tmp_path):
    init = "self.steps = 0; self.register_buffer('total', torch.zeros(()))"
    forward = "self.steps += 1; self.total = self.total + x.sum(); return x * self.steps"
    task = simple("Model", init, forward) + "STATE = {'steps', 'total'}"
    model = guarded(winner_of(tmp_path, task, simple("ModelNew", init, forward)))
    assert [int(model(torch.ones(size))[0]) for size in (16, 3, 16)] == [1, 2, 3]
    assert (model.kernel_calls, model.total) == (2, 35)


@torch.no_grad()
def test_weights_under_other_names_go_by_their_order(tmp_path):
    task = simple("Model", "self.fc = torch.nn.Linear(16, 3)", "return self.fc(x)")
    kernel = simple("ModelNew", "self.layer = torch.nn.Linear(16, 3)", "return self.layer(x)")
    assert agrees(guarded(winner_of(tmp_path, task, kernel)), torch.randn(16))[0]


@torch.no_grad()
def test_the_tasks_own_modules_travel_with_it(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/__init__.py").write_text("from .maths import twice")
    (tmp_path / "parts/maths.py").write_text("import factors\ndef twice(x): return x * factors.TWO")
    (tmp_path / "factors.py").write_text("TWO = 2")
    task = "import parts.maths\n" + simple("Model", "", "return parts.twice(x)")
    winner = winner_of(tmp_path, task)
    __import__("factors").TWO = 5
    assert winner.model_class()(torch.ones(1)) == 2


SCALE = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w):
        context.save_for_backward(x, w)
        return x * w
    @staticmethod
    def backward(context, above):
        assert above.is_contiguous()
        x, w = context.saved_tensors
        return above * w, above * x
"""


def test_in_training_the_gradients_reach_the_modules_own_weights(tmp_path):
    init = "self.w = torch.nn.Parameter(torch.randn(16))"
    kernel = simple("ModelNew", init, "return Scale.apply(x, self.w)") + SCALE
    winner = winner_of(tmp_path, simple("Model", init, "return x * self.w"), kernel, True)
    model, x = winner.model_class(), torch.randn(16)
    winner.use_kernel(model)
    optimiser, start = torch.optim.SGD(model.parameters(), lr=1), model.w.detach().clone()
    for _ in range(3):
        optimiser.zero_grad()
        model(x).sum().backward()
        optimiser.step()
    torch.testing.assert_close(model.w.detach(), start - 3 * x)
    assert model.kernel_calls == 3 and agrees(model, x) == (True, [])
    torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).sum().backward()
    assert not vars(model)[GUARD].warning
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(model(x).sum(), model.w, create_graph=True)


@torch.no_grad()
def test_use_kernel_holds_a_layer_to_the_settings_that_the_task_reads(tmp_path):
    winner = winner_of(tmp_path)
    same, other = winner.model_class(16).eval(), winner.model_class(16, eps=7).eval()
    same.number = 3
    for layer in (same, other):
        winner.use_kernel(layer)
    assert agrees(copy.deepcopy(same), torch.randn(4, 16)) == (True, [])
    assert "`eps` has changed" in agrees(other, torch.randn(4, 16))[1][0]
    assert type(pickle.loads(pickle.dumps(same))) is winner.model_class


@torch.no_grad()
def test_a_buffer_that_was_only_ever_zero_must_stay_so(tmp_path):
    task = simple("Model", "self.register_buffer('bias', torch.zeros(16))", "return self.bias - x")
    model = guarded(winner_of(tmp_path, task, simple("ModelNew", "", "return -x")))
    assert agrees(model, torch.randn(16))[0]
    model.load_state_dict({"bias": torch.ones(16)})
    assert not agrees(model, torch.randn(16))[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("init", "forward", "is_training"),
    [
        ("self.f = torch.nn.GRU(16, 4)", "return self.f(x[None])[0]", False),
        ("self.f = torch.nn.utils.weight_norm(torch.nn.Linear(16, 4))", "return self.f(x)", False),
        ("self.f = self.g = torch.nn.Linear(16, 16)", "return self.g(self.f(x))", True),
    ],
)
def test_a_reference_is_its_own_kernel(tmp_path, init, forward, is_training):
    task, kernel = (simple(name, init, forward) for name in ("Model", "ModelNew"))
    model = guarded(winner_of(tmp_path, task, kernel, is_training)).to("cpu")
    with torch.set_grad_enabled(is_training):
        assert agrees(model, torch.randn(16))[0]


@torch.no_grad()
def test_an_output_has_the_references_strides(tmp_path):
    rows, columns = "return x.view(4, 4) * 1", "return x.view(4, 4).T.contiguous().T"
    for wanted, given, strides in (rows, columns, (4, 1)), (columns, rows, (1, 4)):
        winner = winner_of(tmp_path, simple("Model", "", wanted), simple("ModelNew", "", given))
        assert guarded(winner)(torch.randn(16)).stride() == strides


def test_an_output_that_is_a_view_may_be_written_to_in_training(tmp_path):
    init, viewed = "self.w = torch.nn.Parameter(torch.randn(16))", "return (x * w).view(16)"
    kernel = simple("ModelNew", init, "return Scale.apply(x, self.w)")
    kernel += SCALE.replace("return x * w", viewed)
    model = guarded(winner_of(tmp_path, simple("Model", init, "return x * self.w"), kernel, True))
    model(torch.ones(16)).mul_(2).sum().backward()
    assert model.kernel_calls == 1 and model.w.grad.tolist() == [2] * 16


def test_weights_that_keep_changing_go_to_the_reference_and_leave_no_modules_behind(model):
    used = []
    for _ in range(20):
        model.shift.add_(1)
        used.append(agrees(model, torch.randn(4, 16))[0])
    assert used == [True] * 15 + [False] * 5
    assert [agrees(model, torch.randn(4, 16))[0] for _ in range(15)] == [False] * 10 + [True] * 5
    package = type(vars(model)[GUARD].binding.kernel).__module__
    assert sum(name.startswith(package.rstrip("0123456789")) for name in sys.modules) == 1


@pytest.mark.filterwarnings("ignore")
def test_a_write_through_data_does_not_disturb_a_backward_pass(model):
    with torch.enable_grad():
        loss = model(torch.randn(4, 16, requires_grad=True)).sum()
        model.linear.weight.data.clamp_(-0.1, 0.1)
        loss.backward()
    assert agrees(model, torch.randn(4, 16))[0]
