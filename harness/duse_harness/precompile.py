"""Compiling a candidate's Triton kernels before its turn on the device.

A fork with no device calls the model on fake tensors, with every launch left out. That fills
Triton's cache on disk. Whatever it misses is compiled in the first real call.
"""

import contextlib
import importlib
import json
import os
import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from . import models
from . import precision as precisions
from .layout import dtype_of
from .messages import Build, Fault
from .orders import SIGNATURES, Signature, join_arguments
from .process import fork

TRITON_CACHE, CARD = "triton", "card.pickle"


@dataclass
class Card:
    """What compiling needs to know of the card. It also serves Triton as a driver."""

    target: Any
    launcher_cls: Any
    properties: SimpleNamespace

    def get_current_target(self) -> Any:
        return self.target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


def preload() -> None:
    """Does in the fork server what every runner would repeat. None of it touches a device."""
    importlib.import_module("triton")
    if os.environ.get("TRITON_INTERPRET") == "1":
        return
    # Fake tensors need Dynamo. A fork tries it first, since CUDA does not survive forking.
    probe = fork(try_importing_dynamo, keep=[])
    importlib.import_module("triton.compiler.code_generator")
    # This hashes Triton's own library, which takes most of a second. It moved in version 3.4.
    for name in ("triton.runtime.cache", "triton.compiler.compiler"):
        if key := getattr(importlib.import_module(name), "triton_key", None):
            key()
    if os.waitpid(probe, 0)[1] == 0:
        importlib.import_module("torch._dynamo")


def try_importing_dynamo() -> None:
    """Exits with an error if the import starts a thread or opens a device."""
    importlib.import_module("torch._dynamo")
    files = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    has_device = any(file.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")) for file in files)
    if has_device or len(os.listdir("/proc/self/task")) > 1:
        os._exit(1)


def start_driver() -> Any:
    driver = importlib.import_module("triton.runtime").driver.active
    importlib.import_module("triton.compiler").make_backend(driver.get_current_target()).hash()
    return driver


def describe_card(folder: Path) -> None:
    """Saves the `Card`, and has Triton compile its C module into a cache that runners copy."""
    os.environ["TRITON_CACHE_DIR"] = str(folder / TRITON_CACHE)
    try:
        driver = start_driver()
    except Exception as error:
        raise Fault("device", message=f"Triton cannot use the card: {error}") from None
    found = torch.cuda.get_device_properties(0)
    values = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
    plain = {name: value for name, value in values.items() if isinstance(value, int | str)}
    card = Card(driver.get_current_target(), driver.launcher_cls, SimpleNamespace(**plain))
    (folder / CARD).write_bytes(pickle.dumps(card))


def copy_cache(folder: Path) -> None:
    if (folder / TRITON_CACHE).exists():
        shutil.copytree(folder / TRITON_CACHE, os.environ["TRITON_CACHE_DIR"], dirs_exist_ok=True)


def stand_in_for_card(folder: Path) -> None:
    """Hides the card from this process, and answers for it."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    card: Card = pickle.loads((folder / CARD).read_bytes())
    importlib.import_module("triton.runtime").driver.set_active(card)
    torch.cuda.current_device = card.get_current_device
    torch.cuda.get_device_properties = lambda *_: card.properties


def leave_out_launches() -> None:
    runtime = importlib.import_module("triton.runtime")
    launch, tune = runtime.JITFunction.run, runtime.Autotuner.run

    def compile_only(self: Any, *arguments: Any, **options: Any) -> Any:
        kernel = launch(self, *arguments, **options | {"warmup": True})
        # Some versions build a launcher in C for each kernel. Others need the card for it.
        with contextlib.suppress(Exception):
            runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)
        return kernel

    def skip_benchmark(call: Any, quantiles: Any, **_: Any) -> list[float]:
        call()
        return [1.0 for _ in quantiles]

    def compile_each(self: Any, *arguments: Any, **options: Any) -> Any:
        self.do_bench, self.cache_results = skip_benchmark, False
        return tune(self, *arguments, **options)

    runtime.JITFunction.run, runtime.Autotuner.run = compile_only, compile_each
    # Before version 3.2, an autotuner has no benchmark of its own.
    vars(importlib.import_module("triton.runtime.autotuner"))["do_bench"] = skip_benchmark


def precompile(request: Build) -> None:
    """Runs in a fork of its own, since it leaves the model with values that were never written."""
    setting, fake = request["setting"], importlib.import_module("torch._subclasses.fake_tensor")
    folder, kind = Path(setting["folder"]), setting["kind"]
    signatures: list[Signature] = json.loads((folder / SIGNATURES).read_text())

    def on_device(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=kind)

    with contextlib.suppress(Exception):
        stand_in_for_card(folder)
        leave_out_launches()
        model = models.construct(request["path"], "ModelNew", models.read_weights(folder))
        model.to(dtype=precisions.DTYPES.get(setting["precision"])).train(setting["backward"])
        with fake.FakeTensorMode(allow_non_fake_inputs=True):
            named = [*model.named_parameters(), *model.named_buffers()]
            weights = {name: on_device(t.shape, t.stride(), t.dtype) for name, t in named}
            for signature in signatures:
                slots = signature["slots"]
                tensors = [on_device(s["shape"], s["strides"], dtype_of(s)) for s in slots]
                arguments = join_arguments(tensors, signature["skeleton"])
                models.set_destinations(model, signature["outputs"])
                torch.func.functional_call(model, weights, tuple(arguments))
