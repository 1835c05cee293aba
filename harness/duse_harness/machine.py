"""Facts about this Python and the device that it finds."""

import importlib
import importlib.util
import os
import sys
import sysconfig

import torch

from .channel import Channel
from .messages import Machine


def serve(channel: Channel) -> None:
    channel.send({"Ok": find(channel.receive()["dsl"])})
    channel.receive()


def find(dsl: str | None) -> Machine:
    facts: Machine = {"kind": "cpu", "torch": torch.__version__, "threads": torch.get_num_threads()}
    facts["python"] = sys.version.split()[0]
    if dsl in ("triton_ascend", None) and importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")
        if torch.npu.is_available():
            facts["kind"], facts["name"] = "npu", torch.npu.get_device_name(0)
            facts["count"] = torch.npu.device_count()
    elif dsl not in ("cpp", "triton_ascend") and torch.cuda.is_available():
        card = torch.cuda.get_device_properties(0)
        facts["kind"], facts["name"] = "cuda", card.name
        facts["count"] = torch.cuda.device_count()
        facts["capability"] = f"{card.major}.{card.minor}"
        platform = (
            f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        )
        facts["details"] = (
            f"compute capability {card.major}.{card.minor}, {card.multi_processor_count} SMs,"
            f" {card.total_memory >> 30} GiB, {platform}"
        )
    if importlib.util.find_spec("triton"):
        facts["triton"] = importlib.import_module("triton").__version__
    # Debian's own scheme names a folder under /usr/local, which Triton passes over too.
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    facts["has_headers"] = os.path.exists(f"{sysconfig.get_path('include', scheme)}/Python.h")
    prefixes = [sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(torch.__file__))]
    facts["paths"] = [os.path.realpath(path) for path in [*prefixes, *sys.path] if path]
    facts["programs"] = os.path.dirname(sys.executable)
    return facts
