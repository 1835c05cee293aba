import pytest
import torch
from torch.nn import functional as F

from duse_harness.regions import Region, View
from duse_harness.steps import Step
from duse_harness.work import work_of

# The bytes of one 16 by 16 matrix, and the operations of a product of two.
M, PRODUCT = 1024, 8192
ROWS = torch.tensor([1, 5])


def work(forward, is_training=False):
    x, weight, upstream = torch.rand(16, 16), torch.rand(16, 16), torch.rand(16, 16)
    step, inputs = Step(forward, [x, weight], [], {}, []), [x]
    if is_training:
        step.leaves, step.upstream = [x.requires_grad_(), weight.requires_grad_()], {0: upstream}
        inputs.append(upstream)
    with torch.no_grad():
        found = work_of(step, inputs, [weight])
    return found.bytes, found.flops


def attention(x, **options):
    return F.scaled_dot_product_attention(*[x[None, None]] * 3, **options)


def convolution(x, w, stride):
    return F.conv2d(x[None, None], w[None, None, :1, :1], stride=stride)


WORK = {
    "a chain reads and writes once": (lambda x, w: (x * 2 + x).relu().double(), 3 * M, 0),
    "a product": (lambda x, w: F.linear(x[None], w).relu(), 3 * M, PRODUCT),
    "both halves of a product": (lambda x, w: torch.mul(*(x @ w).chunk(2, 1)), 2.5 * M, PRODUCT),
    "a slice of the input": (lambda x, w: x[:4, ::2] + 1, M / 4, 0),
    "a slice of what was computed": (lambda x, w: (x @ w)[0] + 1, M / 16, 0),
    "an output that is a view": (lambda x, w: x.T, 0, 0),
    "an expanded output": (lambda x, w: x.sum().expand(99, 99), M + 4, 0),
    "an embedding": (lambda x, w: F.embedding(ROWS, w), M / 8, 0),
    "a cache that is cast and then gathered": (lambda x, w: x.double()[ROWS], M / 4, 0),
    "only a shape": (lambda x, w: torch.ones_like(x), M, 0),
    "a result that is dropped": (lambda x, w: (x @ w, x + 1)[1], 2 * M, 0),
    "weights that can be folded": (lambda x, w: x * (w @ w).sum(), 2 * M, 0),
    "an update in place": (lambda x, w: x.mul_(2)[:0], 2 * M, 0),
    "a row that is overwritten": (lambda x, w: x[0].copy_(w[0]) + 1, 3 * M / 16, 0),
    "a scattered update": (lambda x, w: x.index_fill_(0, ROWS, 1)[:0], 0, 0),
    "a diagonal factor": (lambda x, w: torch.diag(x[0]) @ w, 2 * M, 0),
    "a masked product": (lambda x, w: (x @ w).tril(), M, 0),
    "attention": (lambda x, w: attention(x), 2 * M, 2 * PRODUCT),
    "causal attention": (lambda x, w: attention(x, is_causal=True), 2 * M, PRODUCT),
    "masked attention": (lambda x, w: attention(x, attn_mask=w > 0.5), M, 0),
    "a convolution": (lambda x, w: convolution(x, w, 1), 2 * M + 4, 512),
    "a convolution that skips": (lambda x, w: convolution(x, w, 2), M / 4 + 4, 128),
    "a pool that skips": (lambda x, w: F.avg_pool2d(x[None], 1, 2), M / 4, 0),
    "a loss": (lambda x, w: F.cross_entropy(x, torch.arange(16)), M + 4, 0),
}


@pytest.mark.parametrize("name", WORK)
def test_only_the_work_that_every_kernel_has_is_counted(name):
    forward, *expected = WORK[name]
    assert list(work(forward)) == expected


def test_training_also_reads_and_writes_gradients():
    assert work(lambda x, w: x @ w, is_training=True) == (6 * M, 3 * PRODUCT)


def test_overlapping_views_count_each_byte_once():
    x = torch.rand(16, 16)

    def size(*tensors):
        region = Region()
        for tensor in tensors:
            region.add(View.of(tensor))
        return region.size()

    assert size(x[:3], x[1:4], x[:, 0]) == 4 * (64 + 12)
    assert size(x.unfold(0, 3, 1).unfold(1, 3, 1)) == size(x.T, x[0]) == M
    assert size(x[:8, :2].unfold(0, 4, 1)) == 4 * 16
