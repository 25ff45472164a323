import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from qnn.cli import main


class Commands:
    """Runs `qnn` in this process."""

    def __call__(self, line, *more):
        result = CliRunner().invoke(main, [*line.split(), *more])
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, line, *more):
        return json.loads(self(line, *more, "--json"), parse_constant=pytest.fail)

    def error(self, line, *more):
        """The one line on standard error that a failing command ends in."""
        result = CliRunner().invoke(main, [*line.split(), *more])
        assert result.exit_code != 0, result.output
        assert isinstance(result.exception, SystemExit)
        [message] = result.stderr.splitlines()
        return message


@pytest.fixture
def qnn_(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands()


@pytest.fixture
def pets(qnn_):
    """pets.csv: 60 cats and dogs, with price = 2·length + 0.01·mass + 5·[red] + 1."""
    rng = np.random.default_rng(0)
    lines = ["id,name,born,length,mass,colour,price,kind"]
    for i in range(60):
        dog, colour = i % 2, rng.choice(["blue", "red"])
        length, mass = round(rng.normal(5 * dog, 0.6), 2), round(rng.normal(3000, 200))
        price = 2 * length + 0.01 * mass + 5 * (colour == "red") + 1
        born, kind = f"2024-{1 + i % 12:02}-01", "dog" if dog else "cat"
        lines.append(f"{i + 1},pet {i},{born},{length},{mass},{colour},{price:.2f},{kind}")
    Path("pets.csv").write_text("\n".join(lines) + "\n")
    return lines
