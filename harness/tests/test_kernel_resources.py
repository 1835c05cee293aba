import ctypes
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import card
import pytest
import torch
import triton
import triton.language as tl

from duse_harness import kernel_resources
from duse_harness.kernel_resources import describe_kernels

CUDA = """
template <int N> __global__ void stage(float *x) {
    __shared__ float tile[N];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[N - 1 - threadIdx.x];
}
extern "C" __global__ void lookup(float *x, int n) {
    float table[64];
    for (int i = 0; i < n; i++) table[i] = x[i];
    x[0] = table[(int)x[1]];
}
void launch(float *x) { stage<64><<<1, 64>>>(x); stage<128><<<1, 128>>>(x); }
"""


@triton.jit
def total(x, BLOCK: tl.constexpr):
    tl.store(x, tl.sum(tl.load(x + tl.arange(0, BLOCK))))


@pytest.fixture
def on_card(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(triton.runtime.driver, "_active", card.TritonDriver())
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=9))


def launch(name):
    return {"name": name, "time": 1.0, "is_own": True}


def test_a_triton_kernel_is_described_as_it_was_launched(tmp_path, on_card, monkeypatch):
    x = torch.zeros(256)
    total.warmup(x, BLOCK=256, num_warps=4, grid=(1,))
    sentences = describe_kernels(lambda: total[(3, 2)](x, 256, num_warps=2), [], str(tmp_path))
    assert sentences == [
        "`total` runs as 6 programs with num_warps=2 and 8 bytes of shared memory; a thread uses"
        f" {card.REGISTERS} registers and spills {4 * card.SPILLED_WORDS} bytes."
    ]
    monkeypatch.setattr(kernel_resources, "describe_triton", lambda kernel, _: kernel.renamed)
    assert describe_kernels(lambda: total[(1,)](x, 256, num_warps=2), [], str(tmp_path)) == []


def test_cuda_kernels_are_read_from_the_loaded_library(tmp_path, on_card):
    (tmp_path / "own.cu").write_text(CUDA)
    nvcc = Path(sys.executable).with_name("nvcc")
    flags = ["-arch=sm_90", "-shared", "-Xcompiler=-fPIC", "own.cu", "-o", "own.so"]
    subprocess.run([nvcc, *flags], cwd=tmp_path, check=True)
    ctypes.CDLL(str(tmp_path / "own.so"))
    launches = [launch("lookup (2 launches)"), launch("stage<128>")]
    lookup, stage = describe_kernels(lambda: None, launches, str(tmp_path))
    assert re.fullmatch(r"`lookup` .* \d+ registers and keeps 256 bytes .* local memory\.", lookup)
    assert re.fullmatch(r"`stage<128>` has \d+ bytes of static .* spills nothing\.", stage)
    # With no trace, it is not known which of them ran.
    assert len(describe_kernels(lambda: None, [], str(tmp_path))) == 3
