"""The arithmetic that `--precision` asks for."""

import os

import torch

from .messages import Precision

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# The functions behind every switch that lowers the precision of float32.
SETTERS = (
    "_set_cublas_allow_tf32",
    "_set_cudnn_allow_tf32",
    "_set_onednn_allow_tf32",
    "_set_float32_matmul_precision",
    "_set_fp32_precision_setter",
)


def use(precision: Precision) -> None:
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"


def freeze(precision: Precision) -> None:
    """Makes the switches do nothing from here on, so that a task cannot change its reference."""

    def ignore(*_: object) -> None:
        pass

    for name in SETTERS:
        setattr(torch._C, name, ignore)
    # These properties took their setters when torch was imported.
    for backend in (torch.backends.cudnn, torch.backends.mkldnn):
        if switch := vars(type(backend)).get("allow_tf32"):
            switch.setter = ignore
    if precision != "tf32":
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"


def cast(tensor: torch.Tensor, precision: Precision) -> torch.Tensor:
    return tensor.to(DTYPES.get(precision, tensor.dtype)) if tensor.is_floating_point() else tensor
