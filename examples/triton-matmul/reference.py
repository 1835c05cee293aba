import torch

# Triton's interpreter, which stands in for a card, needs a small task.
M, K, N = (4096, 4096, 4096) if torch.cuda.is_available() else (48, 80, 40)


class Model(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a @ b


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(M, K, dtype=torch.float16), torch.randn(K, N, dtype=torch.float16)]


def get_init_inputs() -> list[int]:
    return []
