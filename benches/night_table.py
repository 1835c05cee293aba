"""The results of nights as Markdown tables."""

import math
import statistics
from collections import defaultdict
from typing import Any

Row = dict[str, Any]

# Student's t for a 95% interval, by degrees of freedom from 1. The last stands for any more.
T_95 = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262]
HEADER = (
    "| Agent's turn | Procedure | Nights | Experiments an hour | Times stock | Stopped | Crashed "
    "| Device busy | Verified gain | Gain of each night |"
)


def with_interval(values: list[float]) -> str:
    t = T_95[min(len(values) - 1, len(T_95)) - 1]
    half = t * statistics.stdev(values) / math.sqrt(len(values))
    return f"{statistics.mean(values):.3f} ± {half:.3f}"


def gains(night: Row) -> list[float]:
    """On each fresh seed. Where the final code crashed, it has gained nothing."""
    return [0.0 if final is None else first - final for first, final in night["pairs"]]


def per_hour(nights: list[Row]) -> float:
    experiments = sum(len(night["verdicts"]) for night in nights)
    return 3600 * experiments / sum(night["elapsed"] for night in nights)


def line(nights: list[Row], stock: list[Row] | None) -> str:
    turn, verdicts = nights[0]["turn"], [own for night in nights for own in night["verdicts"]]
    busy = sum(night["busy"] for night in nights) / sum(night["elapsed"] for night in nights)
    by_seed = zip(*map(gains, nights), strict=False)
    crashes = sum(final is None for night in nights for _, final in night["pairs"])
    cells = [
        "no agent" if turn is None else f"{turn:.0%}",
        nights[0]["procedure"],
        str(len(nights)),
        f"{per_hour(nights):.0f}",
        f"{per_hour(nights) / per_hour(stock):.2f}" if stock else "",
        *(f"{verdicts.count(own) / max(len(verdicts), 1):.0%}" for own in ["stopped", "crash"]),
        f"{busy:.0%}",
        with_interval([statistics.mean(own) for own in by_seed])
        + (f", and {crashes} fresh runs crashed" if crashes else ""),
        ", ".join(f"{statistics.mean(gains(night)):.3f}" for night in nights),
    ]
    return f"| {' | '.join(cells)} |"


def tables(nights: list[Row], procedures: list[str]) -> str:
    """One for each length of a night and of a run."""

    def order(night: Row) -> tuple[float, int, int]:
        return night["turn"] or math.inf, procedures.index(night["procedure"]), night["seed"]

    groups: dict[str, dict[tuple[float, str], list[Row]]] = defaultdict(lambda: defaultdict(list))
    for night in sorted(nights, key=order):
        title = "Nights of {seconds:g} s. A run trains for {budget:g} s, and takes {run:.2f} s."
        groups[title.format(**night)][night["turn"], night["procedure"]].append(night)
    lines = []
    for title, rows in groups.items():
        lines += [title, "", HEADER, "|---" * (HEADER.count("|") - 1) + "|"]
        lines += [line(own, rows.get((turn, "stock"))) for (turn, _), own in rows.items()] + [""]
    lines.append("The 95% interval is over the fresh seeds, and leaves out how nights differ.")
    return "\n".join(lines)
