"""Tables, indices and values for the benchmarks of gather and the scatters."""

import random
import re
from dataclasses import dataclass
from functools import cache
from pydoc_data.topics import topics

import torch


@dataclass(frozen=True)
class Workload:
    """`count` indices into `rows` rows of `width`. With axis 1, the arrays are transposed.

    With `relu`, half of the values are zero.
    """

    dtype: str
    width: int
    spread: str = "uniform"
    count: int = 2**21
    rows: int = 2**20
    axis: int = 0
    relu: bool = False

    def __str__(self) -> str:
        sizes = f"{_short(self.count)} of {_short(self.rows)}"
        extras = ", axis 1" * self.axis + ", half zeros" * self.relu
        return f"{self.dtype} x {self.width}, {self.spread}, {sizes}{extras}"

    def arrays(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A table, an int64 index and values."""
        values = self._random(self.count)
        return self._random(self.rows), self._index(), values.relu_() if self.relu else values

    def _random(self, rows: int) -> torch.Tensor:
        shape = (self.width, rows) if self.axis else (rows, self.width)
        return torch.randn(shape, device="cuda").to(getattr(torch, self.dtype))

    def _index(self) -> torch.Tensor:
        uniform = torch.randint(self.rows, (self.count,), device="cuda")
        match self.spread:
            case "uniform":
                return uniform
            case "sorted":
                return uniform.sort().values
            case "equal":
                return uniform[:1].repeat(self.count)
            case "distinct":
                return torch.randperm(self.rows, device="cuda")[: self.count].clone()
            case "text":
                tokens = text_tokens()
                return tokens.repeat(-(-self.count // len(tokens)))[: self.count] % self.rows
        # Zipf, with exponent 1, over shuffled rows
        weights = (1 / torch.arange(1, self.rows + 1, device="cuda", dtype=torch.float64)).cumsum(0)
        draws = torch.rand(self.count, device="cuda", dtype=torch.float64) * weights[-1]
        return torch.randperm(self.rows, device="cuda")[torch.searchsorted(weights, draws)]


def drawn(count: int, seed: int) -> list[Workload]:
    """Workloads with sizes spread evenly in their logarithms, and no array past 2^27 elements."""
    draw, found = random.Random(seed), []
    while len(found) < count:
        sizes = [(1, 4096), (10**2, 10**8), (16, 10**8)]
        width, updates, rows = (round(low * (high / low) ** draw.random()) for low, high in sizes)
        dtype = draw.choice(["float16", "bfloat16", "float32", "float64"])
        spread = draw.choice(["uniform", "zipf", "sorted", "distinct", "equal", "text"])
        if max(updates, rows) * width <= 2**27 and (spread != "distinct" or updates <= rows):
            found.append(Workload(dtype, width, spread, updates, rows, int(draw.random() < 0.15)))
    return sorted(found, key=lambda workload: workload.count * workload.width)


@cache
def text_tokens() -> torch.Tensor:
    """Python's language reference as word and punctuation ids, in order of first appearance."""
    ids: dict[str, int] = {}
    words = re.findall(r"\w+|\S", " ".join(topics.values()))
    return torch.tensor([ids.setdefault(word, len(ids)) for word in words], device="cuda")


def _short(n: int) -> str:
    if n >= 4096 and n.bit_count() == 1:
        return f"2^{n.bit_length() - 1}"
    return f"10^{len(str(n)) - 1}" if n >= 10**4 and str(n).rstrip("0") == "1" else f"{n:,}"
