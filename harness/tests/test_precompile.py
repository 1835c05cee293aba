import json
import os
from pathlib import Path

import card
import pytest
import torch
import triton

from duse_harness import models, precompile
from duse_harness.layout import slot_like
from duse_harness.orders import SIGNATURES, split_arguments
from duse_harness.process import fork

EXAMPLES = Path(__file__).parents[2] / "examples"
TUNED = "@triton.autotune([triton.Config({}, num_warps=n) for n in (2, 4)], key=[])\n@triton.jit"


def compiled_kernels(folder, example, edit=lambda code: code):
    """Precompiles an example's starter. Gives what is in the cache then, and after a real call."""
    task = models.load(str(EXAMPLES / example / "reference.py"))
    models.save_weights(task, folder, "fp32", seed=1)
    tensors, skeleton = split_arguments(task.get_inputs())
    signature = {"slots": [slot_like(tensor) for tensor in tensors], "skeleton": skeleton}
    (folder / SIGNATURES).write_text(json.dumps([signature | {"outputs": []}]))
    (path := folder / "new.py").write_text(edit((EXAMPLES / example / "starter.py").read_text()))
    setting = {"folder": str(folder), "kind": "cuda", "precision": "fp32", "backward": False}

    def call_on_real_tensors():
        triton.runtime.driver.set_active(card.TritonDriver())
        precompile.leave_out_launches()
        with torch.no_grad():
            models.construct(str(path), "ModelNew", models.read_weights(folder))(*tensors)

    def after(work):
        def in_fork():
            os.environ["TRITON_CACHE_DIR"] = str(folder / "cache")
            work()

        assert os.waitpid(fork(in_fork, keep=[]), 0)[1] == 0
        return sorted(folder.glob("cache/*/*.cubin"))

    after(lambda: (card.install(), precompile.describe_card(folder)))
    first = after(lambda: precompile.precompile({"setting": setting, "path": str(path)}))
    return first, after(call_on_real_tensors)


@pytest.mark.parametrize("example", ["triton-norm", "triton-matmul"])
def test_the_real_call_finds_its_kernel_compiled_for_sm_90(tmp_path, example):
    before, after = compiled_kernels(tmp_path, example)
    assert len(before) == 1 and after == before


def test_every_configuration_of_an_autotuner_is_compiled(tmp_path):
    def with_autotuner(code):
        return code.replace("@triton.jit", TUNED).replace(", num_warps=WARPS", "")

    assert len(compiled_kernels(tmp_path, "triton-norm", with_autotuner)[0]) == 2
