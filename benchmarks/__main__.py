"""`python -m benchmarks [NAME ...]` runs all the benchmarks, or those named."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from benchmarks import report, runner

NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--quick", is_flag=True, help="Small inputs: checks answers, not speed goals.")
@click.option("--output", type=Path, default="benchmark-results", show_default=True)
def main(names: tuple[str, ...], quick: bool, output: Path) -> None:
    """Put qnn beside its peers, and write JSON, Markdown and a plot."""
    results: report.Results = {}
    for name in names or NAMES:
        click.echo(f"## {name}")
        # A process for each, or one benchmark's settings, such as jax's precision, bias the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[name] = process.submit(runner.run, name, quick).result()
        report.write(results, output)


if __name__ == "__main__":
    main()
