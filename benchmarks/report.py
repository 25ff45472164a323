"""Write results as JSON, Markdown and a plot."""

import json
import os
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure as Canvas

from benchmarks.harness import Figure, Race

Results = dict[str, list[Race | Figure]]
RACE_HEADER = (
    "| Work | qnn | Peer | Peer's time | Speed-up | Goal | First calls |\n" + "|---" * 7 + "|"
)
FIGURE_HEADER = "| Measure | qnn | Beside | Goal |\n" + "|---" * 4 + "|"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def row(result: Race | Figure) -> str:
    missed = " **missed**" if result.met is False else ""
    if isinstance(result, Race):
        cells = [
            _duration(result.seconds),
            result.peer,
            _duration(result.peer_seconds),
            f"{_digits(float(f'{result.speedup:.3g}'))}×",
            "" if result.goal is None else f"{_digits(result.goal)}×{missed}",
            f"{_duration(result.first_call)}; {_duration(result.peer_first_call)}",
        ]
    else:
        bounds = (("≥", result.at_least), ("≤", result.at_most))
        cells = [
            f"{_digits(result.value)} {result.unit}".strip(),
            "" if result.peer_value is None else f"{result.peer}: {_digits(result.peer_value)}",
            ", ".join(f"{sign} {_digits(at)}" for sign, at in bounds if at is not None) + missed,
        ]
    return "| " + " | ".join([result.case, *cells]) + " |"


def markdown(results: Results) -> str:
    parts = []
    for name, found in results.items():
        parts.append(f"## {name}")
        for kind, header in ((Race, RACE_HEADER), (Figure, FIGURE_HEADER)):
            if rows := [row(result) for result in found if isinstance(result, kind)]:
                parts.append("\n".join([header, *rows]))
    return "\n\n".join(parts) + "\n"


def plot(races: list[Race], path: Path) -> None:
    canvas = Canvas(figsize=(12, 1 + 0.24 * len(races)), layout="constrained")
    ax = canvas.subplots()
    places = range(len(races))
    ax.barh(places, [race.speedup - 1 for race in races], left=1, color="#0072B2", label="measured")
    goals = [race.goal or float("nan") for race in races]
    ax.scatter(goals, places, marker="|", s=150, color="#D55E00", label="goal", zorder=3)
    ax.set_yticks(places, [f"{race.case} / {race.peer}" for race in races], fontsize=7)
    ax.set(xscale="log", xlabel="speed-up over the peer", ylim=(len(races) - 0.5, -0.5))
    ax.legend()
    canvas.savefig(path, dpi=110)


def write(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    machine = {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("qnn", "pennylane", "numpy", "numba")},
    }
    records = {
        name: [{**asdict(result), "met": result.met} for result in found]
        for name, found in results.items()
    }
    text = json.dumps({"machine": machine, "results": records}, indent=1, default=float)
    (folder / "results.json").write_text(text, encoding="utf-8")
    (folder / "results.md").write_text(markdown(results), encoding="utf-8")
    if races := [each for found in results.values() for each in found if isinstance(each, Race)]:
        plot(races, folder / "results.png")
