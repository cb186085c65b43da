"""The GPU architectures that kernels can be compiled and simulated for."""

import re

_SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 120: 99, 121: 99}


def sm_number(arch: str) -> int:
    """The number in a target's name: 90 for "sm_90" and for "sm_90a"."""
    match = re.fullmatch(r"sm_(\d+)[af]?", str(arch))
    if match is None or int(match[1]) < 75:
        raise ValueError(f"arch is {arch!r}; name a target from 'sm_75' up, such as 'sm_90'")
    return int(match[1])


def shared_limit(number: int) -> int:
    """The most bytes of shared memory that a block can have on sm_`number`."""
    return _SHARED_KIB.get(number, 227) * 1024
