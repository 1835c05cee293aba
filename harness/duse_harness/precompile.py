"""Compiling a candidate's Triton kernels before its turn on the device.

A fork calls the model on fake tensors with every launch left out, which fills Triton's cache on
disk. It is only a head start: whatever it misses is compiled in the first real call.
"""

import contextlib
import importlib
import json
import os
import shutil
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from . import models
from . import precision as precisions
from .layout import dtype_of
from .messages import Build, Fault
from .orders import SIGNATURE, Signature, join_arguments

TRITON_CACHE = "triton"


def preload() -> None:
    """Does in the fork server what every runner would repeat. None of it touches a device."""
    importlib.import_module("triton")
    if os.environ.get("TRITON_INTERPRET") == "1":
        return
    # This hashes Triton's own library, which takes most of a second. It moved in version 3.4.
    for name in ("triton.runtime.cache", "triton.compiler.compiler"):
        if key := getattr(importlib.import_module(name), "triton_key", None):
            key()


def build_driver(folder: Path) -> None:
    """Has Triton compile its C module once, into a cache that each runner copies."""
    os.environ["TRITON_CACHE_DIR"] = str(folder / TRITON_CACHE)
    try:
        importlib.import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:
        raise Fault("toolchain", message=f"Triton cannot use the card: {error}") from None


def copy_cache(folder: Path) -> None:
    if (folder / TRITON_CACHE).exists():
        shutil.copytree(folder / TRITON_CACHE, os.environ["TRITON_CACHE_DIR"], dirs_exist_ok=True)


def leave_out_launches() -> None:
    runtime = importlib.import_module("triton.runtime")
    launch, tune = runtime.JITFunction.run, runtime.Autotuner.run

    def compile_only(self: Any, *arguments: Any, **options: Any) -> Any:
        kernel = launch(self, *arguments, **options | {"warmup": True})
        # Some versions build a launcher in C for each kernel.
        runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)
        return kernel

    def skip_benchmark(call: Any, quantiles: Any) -> list[float]:
        call()
        return [1.0 for _ in quantiles]

    def compile_each(self: Any, *arguments: Any, **options: Any) -> Any:
        self.do_bench, self.cache_results = skip_benchmark, False
        return tune(self, *arguments, **options)

    runtime.JITFunction.run, runtime.Autotuner.run = compile_only, compile_each


def precompile(request: Build) -> None:
    """Runs in a fork of its own, since it leaves the model with values that were never written."""
    setting, fake = request["setting"], importlib.import_module("torch._subclasses.fake_tensor")
    folder, kind = Path(setting["folder"]), setting["kind"]
    signature: Signature = json.loads((folder / SIGNATURE).read_text())

    def on_device(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=kind)

    with contextlib.suppress(Exception):
        leave_out_launches()
        model = models.construct(request["path"], "ModelNew", models.read_weights(folder))
        model.to(dtype=precisions.DTYPES.get(setting["precision"])).eval()
        with (
            mock.patch.object(fake, "init_gpu_context", create=True),
            fake.FakeTensorMode(allow_non_fake_inputs=True),
        ):
            named = [*model.named_parameters(), *model.named_buffers()]
            weights = {name: on_device(t.shape, t.stride(), t.dtype) for name, t in named}
            tensors = [on_device(s["shape"], s["strides"], dtype_of(s)) for s in signature["slots"]]
            arguments = join_arguments(tensors, signature["skeleton"])
            torch.func.functional_call(model, weights, tuple(arguments))
