"""`python -m benchmarks [NAME ...]` runs all the benchmarks, or those named."""

import warnings
from importlib import import_module
from pathlib import Path

import click

from benchmarks import report

NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--quick", is_flag=True, help="Small inputs: checks answers, not speed goals.")
@click.option("--output", type=Path, default="benchmark-results", show_default=True)
def main(names: tuple[str, ...], quick: bool, output: Path) -> None:
    """Put qnn beside its peers, and write JSON, Markdown and a plot."""
    # PennyLane asks jax for double precision even where a peer is timed at its faster single one.
    warnings.filterwarnings("ignore", "Explicitly requested dtype")
    results: report.Results = {}
    for name in names or NAMES:
        click.echo(f"## {name}")
        results[name] = []
        for result in import_module(f"benchmarks.bench_{name}").run(quick):
            click.echo(report.row(result))
            results[name].append(result)
        report.write(results, output)


if __name__ == "__main__":
    main()
