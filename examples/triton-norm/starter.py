import torch
import triton
import triton.language as tl

BLOCK = 256  # tune: 256 512 1024 2048 4096
ROWS_EACH = 1  # tune: 1 2 4
WARPS = 2  # tune: 1 2 4 8 16


@triton.jit
def add_and_normalise(
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    normed: tl.tensor,
    total: tl.tensor,
    rows: int,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS_EACH: tl.constexpr,
) -> None:
    row = tl.program_id(0) * ROWS_EACH + tl.arange(0, ROWS_EACH)[:, None]
    squares = tl.zeros((ROWS_EACH, BLOCK), tl.float32)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        at, inside = row.to(tl.int64) * WIDTH + column, (row < rows) & (column < WIDTH)
        value = tl.load(x + at, inside, 0.0) + tl.load(residual + at, inside, 0.0)
        tl.store(total + at, value, inside)
        value = value.to(tl.float32)
        squares += value * value
    scale = tl.rsqrt(tl.sum(squares, 1) / WIDTH + 1e-6)[:, None]
    # The second pass finds the rows in the cache.
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        at, inside = row.to(tl.int64) * WIDTH + column, (row < rows) & (column < WIDTH)
        value = tl.load(x + at, inside, 0.0) + tl.load(residual + at, inside, 0.0)
        tl.store(normed + at, value * scale * tl.load(weight + column, column < WIDTH), inside)


class ModelNew(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x: torch.Tensor, residual: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        (rows, width), normed, total = x.shape, torch.empty_like(x), torch.empty_like(x)
        add_and_normalise[(triton.cdiv(rows, ROWS_EACH),)](
            x, residual, self.weight, normed, total, rows, width, BLOCK, ROWS_EACH, num_warps=WARPS
        )
        return normed, total
