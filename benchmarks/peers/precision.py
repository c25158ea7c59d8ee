"""Running a pretrained network in bfloat16, on the CPUs where that is faster."""

import copy
import time

import torch
from torch import nn

_PROBE = (4, 3, 224, 224)


@torch.inference_mode()
def faster_type(network: nn.Module) -> torch.dtype:
    """Time a batch in float32 and in bfloat16, and name the faster."""

    def seconds(dtype: torch.dtype) -> float:
        trial = copy.deepcopy(network).to(dtype)
        batch = torch.rand(_PROBE, dtype=dtype).contiguous(memory_format=torch.channels_last)
        times = []
        for _ in range(3):
            start = time.process_time()
            trial(batch)
            times.append(time.process_time() - start)
        return min(times)

    return min(torch.float32, torch.bfloat16, key=seconds)
