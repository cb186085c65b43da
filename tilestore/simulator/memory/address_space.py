"""All the memory of one launch."""

import ctypes
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tilestore.simulator.errors import InvalidPTX
from tilestore.simulator.memory.allocations import Allocation
from tilestore.simulator.memory.sites import Category, Site
from tilestore.simulator.memory.storage import Storage
from tilestore.simulator.ptx.flatten import number
from tilestore.simulator.ptx.model import WINDOWS, Variable

if TYPE_CHECKING:
    from tilestore.simulator.program import Program
    from tilestore.simulator.provenance import Origin


_HostMemory = ctypes.c_uint8 * (1 << 46)


class AddressSpace:
    """Knows which arrays each instruction may touch.

    `arguments` maps a parameter's position to the array that it points at. `buffers` can be
    reached only through raw pointers.
    """

    def __init__(
        self,
        program: Program,
        arguments: dict[int, tuple[str, np.ndarray]],
        buffers: Sequence[tuple[str, np.ndarray]],
        shared_bytes: int,
    ) -> None:
        self._provenance = program.provenance(tuple(arguments))
        self._by_origin: dict[Origin, Allocation] = {
            position: Allocation.of_array(*named) for position, named in arguments.items()
        }
        self.allocations = [*self._by_origin.values(), *(Allocation.of_array(*b) for b in buffers)]
        self._attach_host_memory()
        self._candidates: dict[Site, list[Allocation]] = {}
        self.reusers: dict[int, Allocation] = {}  # by owner: the arrays made of freed memory
        dynamic = None
        for variable in program.variables:
            if variable.dynamic and dynamic:  # All dynamic shared arrays are the same memory.
                self._by_origin[variable] = dynamic
                continue
            allocation = self._by_origin[variable] = _allocate(variable, program, shared_bytes)
            self.allocations.append(allocation)
            dynamic = allocation if variable.dynamic else dynamic
        for allocation in self.allocations:
            if allocation.storage:
                allocation.storage.categories |= self.categories(allocation)

    def candidates(self, site: Site) -> list[Allocation]:
        """The arrays that the address of `site` can have been computed from."""
        if site not in self._candidates:
            origins = self._provenance.origins.get(site)
            found = [self._by_origin[each] for each in origins] if origins else self.allocations
            self._candidates[site] = [each for each in found if site.space in (None, each.space)]
        return self._candidates[site]

    def owners(self, site: Site) -> list[int] | None:
        """The `reuse` markers that its address can stem from, 0 for none; None if unknown."""
        return self._provenance.owners.get(site)

    def as_known_to(self, site: Site, allocation: Allocation) -> Allocation:
        """The array that the user means at `site`, which may be one that reuses `allocation`."""
        owners = self.owners(site)
        return self.reusers.get(min(owners), allocation) if owners else allocation

    def categories(self, allocation: Allocation) -> set[Category]:
        """Every category of access that the program can make to `allocation`."""
        sources = [origin for origin, each in self._by_origin.items() if each is allocation]
        known = self._provenance.categories
        return set().union(*(known.get(key, ()) for key in (*sources, allocation.space, None)))

    def global_integer(self, name: str) -> int:
        """The value of a 32-bit global variable; zero if the compiler removed it."""
        for allocation in self.allocations:
            if allocation.name == name and allocation.storage:
                return int(allocation.storage.data.view(np.int32)[0])
        return 0

    def _attach_host_memory(self) -> None:
        """Give overlapping arrays one storage, so that races between aliases are seen."""
        regions: list[list[Allocation]] = []
        end = 0
        for allocation in sorted(self.allocations, key=lambda each: each.start):
            if allocation.start >= end:
                regions.append([])
            regions[-1].append(allocation)
            end = max(end, allocation.end)
        for region in regions:
            # Rounded out so that it can be viewed at any width; the extra bytes are never touched.
            start = region[0].start & -32
            size = max(each.end for each in region) - start + 31 & -32
            memory = _HostMemory.from_address(start)
            storage = Storage("global", start, np.frombuffer(memory, np.uint8, size))
            for allocation in region:
                allocation.storage = storage


def _allocate(variable: Variable, program: Program, shared_bytes: int) -> Allocation:
    size = shared_bytes if variable.dynamic else variable.size
    origin = WINDOWS[variable.space] + variable.address
    allocation = Allocation.of_label(program.described[variable], variable.space, origin, size)
    allocation.packed_at = variable.packed_at
    if variable.space in ("global", "const"):
        data = np.zeros(size + 31 & -32, np.uint8)
        data[:size] = program.initial_bytes[variable]
        allocation.storage = Storage(variable.space, origin, data)
    return allocation


def initial_bytes(variable: Variable, addresses: dict[str, int]) -> np.ndarray:
    """The contents that a global or constant variable is declared with."""
    data = np.zeros(variable.size, np.uint8)
    items = data.view(variable.dtype)
    texts = re.findall(r"[^\s,{}]+", variable.initializer)
    try:
        if len(texts) > items.size:
            raise ValueError("there are more values than elements")
        for index, text in enumerate(texts):
            symbol = re.fullmatch(r"(?:generic\()?([^()+]+)\)?(?:\+(\d+))?", text)
            if symbol and symbol[1] in addresses:
                value = addresses[symbol[1]] + int(symbol[2] or 0)
                items[index] = np.asarray(value % (1 << 64)).astype(variable.dtype)
            else:
                items[index] = np.asarray(number(text)).astype(variable.dtype)
    except ValueError as error:
        raise InvalidPTX(f"the initial value of {variable.name}: {error}") from None
    return data
