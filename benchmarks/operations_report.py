"""Write the results of benchmarks.operations into docs/performance.md and its chart."""

import math
import re
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean, median, stdev

from matplotlib.figure import Figure

from benchmarks.peers import SORTED, WIDENED
from benchmarks.timing import markdown_table

DOCS = Path(__file__).parent.parent / "docs"
SIZE_BITS = 6, 17, 21, 24, 27  # where the classes of drawn shapes meet


def write(results: dict) -> None:
    """Replace what stands between each pair of <!-- name --> markers."""
    (imported, first_call), (_, in_bfloat16) = results["start"].values()
    copy = f"A device copy moves {results['bandwidth'] / 1e6:.2f} TB/s."
    calls = [(name, f"{us:.1f}") for name, us in results["host"].items()]
    start = (
        f"`import tilestore` takes {imported:.3f} s. With its kernels on disk, "
        f"a new process's first call takes {first_call:.2f} s in float16, "
        f"and {in_bfloat16:.2f} s in bfloat16."
    )
    blocks = {
        "machine": f"{results['machine']}.\n{copy}",
        "deterministic": _deterministic(results["scatter_add"]),
        "host": f"{markdown_table(['call', 'us'], calls)}\n\n{start}",
        "drawn": _by_size(results["drawn"]),
        "drawn worst": _table(_worst(results["drawn"]), with_mean=False),
        "others drawn": _by_operation(results["others drawn"]),
        **{
            name: _table(results[name])
            for name in ("scatter_add", "sweep", "gather", "scatter", "extremes")
        },
    }
    page = (DOCS / "performance.md").read_text()
    for name, text in blocks.items():
        marker = f"<!-- {name} -->"
        before, _, after = page.split(marker)
        page = f"{before}{marker}\n{text}\n{marker}{after}"
    (DOCS / "performance.md").write_text(page)
    _chart(results["scatter_add"], results["machine"]).savefig(DOCS / "scatter_add.png", dpi=110)


def _fastest(row: dict, accurate: bool = False) -> float:
    names = (SORTED, WIDENED) if accurate and row["narrow"] else row["peers"]
    return min(abs(us) for name, us in row["peers"].items() if name in names)


def _over_peers(row: dict, accurate: bool = False) -> float:
    return _fastest(row, accurate) / row["ours"]


def _size_classes(rows: list[dict]) -> dict[str, list[dict]]:
    return {
        f"2^{low} to 2^{high}": [row for row in rows if 2**low < row["elements"] <= 2**high]
        for low, high in pairwise(SIZE_BITS)
    }


def _by_size(rows: list[dict]) -> str:
    lines = []
    for name, members in (_size_classes(rows) | {"all": rows}).items():
        line = [name, len(members), _time(median(row["ours"] for row in members))]
        for accurate in (False, True):
            leads = [_over_peers(row, accurate) for row in members]
            line += [_lead(geometric_mean(leads)), sum(round(lead, 2) < 1 for lead in leads)]
        lines.append(line)
    leads = "lead", "shapes lost", "lead over accurate", "shapes lost"
    table = markdown_table(["elements added", "shapes", "tilestore, median", *leads], lines)
    error = math.expm1(stdev(math.log(_over_peers(row)) for row in rows) / math.sqrt(len(rows)))
    return (
        f"{table}\n\nAnother draw would differ: the overall lead's standard error is {error:.0%}."
    )


def _by_operation(rows: list[dict]) -> str:
    groups = {op: list(group) for op, group in groupby(rows, itemgetter("op"))}
    groups["gather of ragged rows alone"] = [row for row in groups["gather"] if row["ragged"]]
    lines = []
    for op, group in groups.items():
        members = sorted(group, key=_over_peers)
        leads, worst = list(map(_over_peers, members)), members[0]["name"].removeprefix(f"{op}, ")
        below = sum(round(lead, 2) < 0.95 for lead in leads)
        lines.append((op, len(leads), _lead(geometric_mean(leads)), below, worst, _lead(leads[0])))
    header = "operation", "shapes", "lead", "below 0.95x", "worst shape", "its lead"
    return markdown_table(header, lines)


def _worst(rows: list[dict]) -> list[dict]:
    """In each class of size, the two rows that lose most to any peer, and to an accurate one."""
    worst = {
        row["name"]: row
        for members in _size_classes(rows).values()
        for accurate in (False, True)
        for row in sorted(members, key=partial(_over_peers, accurate=accurate))[:2]
    }
    return list(worst.values())


def _table(rows: list[dict], with_mean: bool = True) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row["peers"]))
    kinds = {"lead": False} | ({"lead over accurate": True} if WIDENED in names else {})
    leads = [[_over_peers(row, accurate) for accurate in kinds.values()] for row in rows]
    lines = [
        [
            row["name"],
            *(_time(row[key]) for key in ("floor", "ours", "checked")),
            *(_time(row["peers"].get(name)) for name in names),
            *map(_lead, lead),
        ]
        for row, lead in zip(rows, leads, strict=True)
    ]
    means = [f"**{geometric_mean(column):.2f}x**" for column in zip(*leads, strict=True)]
    lines += [["geometric mean", *[""] * (3 + len(names)), *means]] * with_mean
    return markdown_table(["rows, indices", "floor", "tilestore", "checked", *names, *kinds], lines)


def _deterministic(rows: list[dict]) -> str:
    times = [(row["name"], row["deterministic"], row["peers"][SORTED]) for row in rows]
    lines = [(name, _time(ours), _time(peer), _lead(peer / ours)) for name, ours, peer in times]
    mean = geometric_mean(peer / ours for _, ours, peer in times)
    lines.append(("geometric mean", "", "", f"**{mean:.2f}x**"))
    return markdown_table(["rows, indices", "tilestore", SORTED, "lead"], lines)


def _time(us: float | None) -> str:
    return "" if us is None else f"{'> ' * (us < 0)}{abs(us):,.{int(abs(us) < 9.95)}f}"


def _lead(ratio: float) -> str:
    return f"{ratio:.2f}x" + " (lost)" * (round(ratio, 2) < 1)


def _chart(rows: list[dict], machine: str) -> Figure:
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    axes = figure.subplots()
    series = {
        "tilestore": ("#0b6e99", [row["ours"] for row in rows]),
        "fastest peer": ("#e08e0b", [_fastest(row) for row in rows]),
        "fastest peer that is as accurate": ("#9a9a9a", [_fastest(row, True) for row in rows]),
    }
    for i, (label, (colour, times)) in enumerate(series.items()):
        places = [row + (i - 1) * 0.27 for row in range(len(rows))]
        axes.bar_label(
            axes.barh(places, times, 0.27, color=colour, label=label),
            fmt="%.0f",
            fontsize=7,
            padding=2,
        )
    axes.set_yticks(range(len(rows)), [re.sub(r", [^,]*$", "", row["name"]) for row in rows])
    axes.set(
        xlabel="microseconds (less is better)", title=f"scatter_add on {machine.split(',')[0]}"
    )
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
