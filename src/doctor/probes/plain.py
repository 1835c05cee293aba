import time

import torch

LEAST = 0.0
MICROSECONDS = 0
CYCLES = 0


class ModelNew(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        end = time.thread_time() + MICROSECONDS / 1e6
        while time.thread_time() < end:
            pass
        if CYCLES:
            torch.cuda._sleep(CYCLES)
        return x.clamp(min=LEAST)
