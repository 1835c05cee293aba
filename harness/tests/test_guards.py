import torch

from duse_harness.guards import HeldOutputs, checksum


def test_a_checksum_notices_a_change_of_order_and_agrees_between_views():
    for rows in (2, 1000):
        values = torch.rand(rows, 64)
        before = checksum(values)
        assert checksum(values[1:].T) == before != checksum(values.copy_(values.flip(0)))


def test_a_held_output_that_changes_is_named():
    held, outputs = HeldOutputs(), [torch.zeros(3), torch.zeros(5, dtype=torch.bool)]
    held.add(outputs)
    outputs[1][4] = True
    assert (held.release(), held.release()) == ([1], [])
