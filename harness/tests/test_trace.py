from types import SimpleNamespace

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
        {"name": "gemm", "time": 140, "is_own": False},
        {"name": "gelu", "time": 8, "is_own": True},
    ]


def test_on_the_cpu_only_the_outermost_operations_count():
    x = torch.rand(8, 8)
    launches = trace.trace(lambda: torch.nn.functional.linear(x, x).relu(), "cpu")
    assert {launch["name"]: launch["is_own"] for launch in launches} == {
        "aten::linear": False,
        "aten::relu": False,
        "its own code": True,
    }
