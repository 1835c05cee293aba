import torch
import triton
import triton.language as tl

TILE_M = 32  # tune: 32 64 128 256
TILE_N = 32  # tune: 32 64 128 256
TILE_K = 32  # tune: 32 64 128
BAND = 1  # tune: 1 4 8 16
WARPS = 4  # tune: 4 8
STAGES = 2  # tune: 2 3 4


@triton.jit
def product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    M: tl.constexpr,
    K: tl.constexpr,
    N: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    # Programs that run together cover a band of rows, and so share their columns of b in L2.
    per_band = BAND * tl.cdiv(N, TILE_N)
    top, within = tl.program_id(0) // per_band * BAND, tl.program_id(0) % per_band
    height = tl.minimum(BAND, tl.cdiv(M, TILE_M) - top)
    rows = (top + within % height) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = within // height * TILE_N + tl.arange(0, TILE_N)[None, :]
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, K, TILE_K):
        inner = start + tl.arange(0, TILE_K)
        left = tl.load(a + rows * K + inner[None, :], (rows < M) & (inner[None, :] < K), 0.0)
        right = tl.load(b + inner[:, None] * N + columns, (inner[:, None] < K) & (columns < N), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * N + columns, sums.to(c.dtype.element_ty), (rows < M) & (columns < N))


class ModelNew(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        (m, k), n = a.shape, b.shape[1]
        c = a.new_empty(m, n)
        product[(triton.cdiv(m, TILE_M) * triton.cdiv(n, TILE_N),)](
            a, b, c, m, k, n, TILE_M, TILE_N, TILE_K, BAND, num_warps=WARPS, num_stages=STAGES
        )
        return c
