import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tilestore.runtime import cache
from tilestore.runtime.plan import Kernel, Launch

LAUNCH = Launch(Kernel("module:factory", ("add",)), (1, 1, 1), (32, 1, 1), (1, (2, 3)))


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TILESTORE_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def compiles(monkeypatch):
    """The launches that reached the compiler, which is replaced by one that echoes them."""
    seen = []

    def echo(launch, arch):
        seen.append(launch)
        return b"entry\0" + repr((launch.kernel, arch)).encode() * 1000

    monkeypatch.setattr(cache, "_compile", echo)
    return seen


def test_lengths_and_grids_share_an_entry(compiles):
    first = cache.machine_code(LAUNCH, "sm_90", 13000)
    longer = replace(LAUNCH, grid=(9, 1, 1), arguments=(7, (8, 9)))
    assert cache.machine_code(longer, "sm_90", 13000) == first
    assert len(compiles) == 1


def test_whatever_shapes_the_code_gets_its_own_entry(compiles, monkeypatch):
    cache.machine_code(LAUNCH, "sm_90", 13000)
    cache.machine_code(LAUNCH, "sm_80", 13000)
    cache.machine_code(LAUNCH, "sm_90", 12080)
    cache.machine_code(replace(LAUNCH, arguments=(1, 2, 3)), "sm_90", 13000)
    cache.machine_code(replace(LAUNCH, kernel=Kernel("module:factory", ("max",))), "sm_90", 13000)
    monkeypatch.setenv("NUMBA_OPT", "0")
    monkeypatch.setattr(cache, "_fingerprint", cache._fingerprint.__wrapped__)
    cache.machine_code(LAUNCH, "sm_90", 13000)
    assert len(compiles) == 6


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:99] + b"?" + b[100:]]
)
def test_a_damaged_entry_is_replaced(compiles, directory, damage):
    good = cache.machine_code(LAUNCH, "sm_90", 13000)
    [path] = directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.machine_code(LAUNCH, "sm_90", 13000) for _ in range(2)] == [good, good]
    assert len(compiles) == 2


def test_concurrent_writers_leave_one_whole_entry(compiles, directory):
    with ThreadPoolExecutor(8) as pool:
        results = set(pool.map(lambda _: cache.machine_code(LAUNCH, "sm_90", 13000), range(64)))
    compiles.clear()
    assert results == {cache.machine_code(LAUNCH, "sm_90", 13000)}
    assert (len(list(directory.iterdir())), compiles) == (1, [])


def test_a_directory_that_cannot_be_made_only_costs_compiles(compiles, directory):
    directory.write_text("a file is in the way")
    assert cache.machine_code(LAUNCH, "sm_90", 13000)[0] == b"entry"


def test_a_hit_in_a_new_process_does_not_import_numba():
    script = f"""
import sys; sys.path[:0] = {sys.path!r}
from tilestore.ops.indices import indices_of
from tilestore.runtime import cache, plan
steps = plan.Plan(plan.Machine(1, 0), [])
indices_of(steps, steps.scratch((9,), "i8"), 5, "padding=")
entry, cubin = cache.machine_code(steps.steps[0], "sm_90", 13000)
print(cubin[1:4].decode(), entry in cubin, "numba" in sys.modules)
"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs == ["ELF True True\n", "ELF True False\n"]
