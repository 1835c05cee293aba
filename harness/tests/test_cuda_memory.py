import ctypes
import os
import subprocess
import sys
from pathlib import Path

import card
import pytest
import torch

from duse_harness import cuda_memory
from duse_harness.cuda_memory import CudaMemory
from duse_harness.messages import SharingFault


@pytest.fixture
def driver(tmp_path, monkeypatch):
    library = tmp_path / "libcuda.so.1"
    source = Path(card.__file__).with_name("libcuda.c")
    (headers,) = Path(sys.prefix).glob("targets/*/include")
    flags = ["-Wall", "-Werror", "-shared", "-fPIC", f"-I{headers}"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    loaded = ctypes.CDLL(library)
    monkeypatch.setattr(cuda_memory, "driver", lambda: loaded)
    monkeypatch.setattr(torch, "as_tensor", card.as_tensor)
    return loaded


def in_use(driver):
    names = "open_handles", "reservations", "mappings"
    return [ctypes.c_int.in_dll(driver, name).value for name in names]


def test_the_structures_have_the_sizes_of_the_real_header(driver):
    assert ctypes.sizeof(cuda_memory.AllocationProperties) == driver.size_of_properties()
    assert ctypes.sizeof(cuda_memory.Access) == driver.size_of_access()
    assert cuda_memory.is_supported()


def test_both_ends_see_the_same_bytes_past_4_gib(driver):
    size = (5 << 30) + 1
    judges, descriptor = CudaMemory.create(size)
    runners = CudaMemory.open(descriptor, judges.size)
    os.close(descriptor)
    judges.view(size - 3, size).copy_(torch.tensor([1, 2, 3]))
    assert runners.view(size - 4, size).tolist() == [0, 1, 2, 3]


def test_a_block_lives_as_long_as_its_last_view(driver):
    memory, descriptor = CudaMemory.create(100)
    os.close(descriptor)
    view = memory.view(0, 100)
    del memory
    assert in_use(driver) == [0, 1, 1] and not view.any()
    del view
    assert in_use(driver) == [0, 0, 0]


def test_a_failure_names_its_step(driver, monkeypatch):
    monkeypatch.setenv("CUDA_STAND_IN_FAILS", "cuMemSetAccess")
    with pytest.raises(SharingFault, match="cuMemSetAccess failed with CUDA_ERROR_NOT_SUPPORTED"):
        CudaMemory.create(100)
