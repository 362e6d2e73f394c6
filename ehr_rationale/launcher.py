"""What `torchrun` and `accelerate launch` tell a process, which can be asked without importing torch."""

import os


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))
