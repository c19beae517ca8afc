"""A job for launch_job, where a spawned process can import it."""

from pathlib import Path

import torch


def add_ranks(cfg):
    total = torch.tensor(torch.distributed.get_rank() + 1)
    torch.distributed.all_reduce(total)
    Path(cfg.OUT, str(torch.distributed.get_rank())).write_text(str(int(total)))
