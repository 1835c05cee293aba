import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import DeviceType

from duse_harness import trace


def event(name, time=0, parent=None, kernels=(), device_type=DeviceType.CPU):
    return SimpleNamespace(
        name=name,
        time_range=SimpleNamespace(elapsed_us=lambda: time),
        cpu_parent=parent,
        kernels=[SimpleNamespace(name=kernel) for kernel in kernels],
        device_type=device_type,
    )


def test_a_kernel_is_pytorchs_if_one_of_its_operations_launched_it():
    linear = event("aten::linear")
    events = [
        linear,
        event("cudaLaunchKernel", parent=linear, kernels=["gemm"]),
        event("my::operator", kernels=["gelu"]),
        *(event(n, t, device_type=DeviceType.CUDA) for n, t in [("gemm", 70), ("gelu", 4)] * 2),
    ]
    assert trace.on_device(events) == [
        {"name": "aten::linear: gemm (2 launches)", "time": 140, "is_own": False},
        {"name": "gelu (2 launches)", "time": 8, "is_own": True},
    ]


def test_on_the_cpu_only_the_outermost_operations_count():
    x = torch.rand(8, 8)
    launches = trace.trace(lambda: None, lambda: torch.nn.functional.linear(x, x).relu(), "cpu")
    assert {launch["name"]: launch["is_own"] for launch in launches} == {
        "aten::linear": False,
        "aten::relu": False,
        "its own code": True,
    }


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>,"
            " std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<float>)",
            "vectorized_elementwise_kernel",
        ),
        ("void (anonymous namespace)::tile<128, true>(float const*, float*)", "tile<128, true>"),
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P<int>)",
            "kernel<int>",
        ),
        ("Memcpy DtoD (Device -> Device)", "Memcpy DtoD"),
        ("sm90_xmma_gemm_" + "f32" * 40, ("sm90_xmma_gemm_" + "f32" * 40)[: trace.LONGEST_NAME]),
    ],
)
def test_a_kernels_name_is_short(signature, name):
    assert trace.short_name(signature) == name


def test_a_trace_does_not_import_inductor():
    code = "import sys; from duse_harness.trace import trace; assert trace(int, int, 'cpu')"
    code += "; assert 'torch._inductor' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)
