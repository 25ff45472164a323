"""What all commands share: start-up, errors, the files they write, and IBM's options."""

import errno
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from qnn.cli import main


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "qnn", "classify", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in run.stdout
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pyarrow", "pandas", "pennylane", "matplotlib"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train iris", "No such command"),
        ("--fast", "No such option"),
        ("classify", "Missing argument"),
        ("classify absent.csv", "neither a file nor one of iris"),
        ("classify .", "directory"),
        ("classify pets.csv", "--target must name"),
        ("classify pets.csv --target breed", "No column is named 'breed'; the table has 'id'"),
        ("classify pets.csv --target price", "use qnn regress"),
        ("classify pets.csv --target kind --features kind", "cannot be among --features"),
        ("classify iris --shots 0", "--shots"),
        ("classify iris --hidden 3,x", "--hidden"),
        ("classify iris --learning-rate nan", "learning_rate"),
        ("classify iris --device abacus", "Unknown device 'abacus'"),
        ("classify iris --dry-run", "needs --device ibm:NAME"),
        ("classify iris --plot p.txt", ".png"),
        ("classify iris --output o.arff", "does not write the .arff format"),
        ("classify iris --sheet 2", "--sheet is for Excel"),
        ("classify xor --folds 5", "--folds 5 needs as many"),
        ("classify or --folds 2", "2 classes that each have"),
        ("classify iris --save absent/m.qnn", "does not exist"),
        ("classify iris --save a --output a", "would overwrite --output"),
        ("cluster iris --metric nearness", "nearness"),
        ("predict absent.qnn iris", "absent.qnn"),
        ("predict pets.csv iris", "not a saved qnn model"),
        ("predict m.qnn pets.csv --output m.qnn", "would overwrite the model"),
    ],
)
def test_bad_input_ends_in_one_line(qnn_, pets, line, message):
    assert message in qnn_.error(line)


@pytest.mark.parametrize("flag", ["--save", "--output", "--plot", "--checkpoint"])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_input_is_never_replaced(qnn_, pets, flag, link):
    if link:
        link("pets.csv", "other.png")
    path = "other.png" if link else str(Path("pets.csv").resolve())
    assert "overwrite the input" in qnn_.error(f"classify pets.csv --target kind {flag}", path)
    assert Path("pets.csv").read_text().splitlines() == pets


@pytest.mark.parametrize(
    "line", ["classify or --epochs 3 --hidden none", "cluster xor", "regress or --rounds 2"]
)
def test_dry_run_counts_and_writes_nothing(qnn_, line):
    plan = qnn_.json(f"{line} --device ibm:fake_fez --shots 50 --dry-run --save m.qnn")
    # Circuits that run side by side share their shots.
    assert 0 < 50 * plan["circuits"] / plan["side_by_side"] <= plan["shots"] < 50 * plan["circuits"]
    assert not list(Path().iterdir())


def test_model_moves_to_a_fake_backend_within_a_cap(qnn_):
    qnn_("classify or --hidden none --save m.qnn")
    line = "predict m.qnn or --device ibm:fake_fez --shots 500"
    plan = qnn_.json(f"{line} --dry-run --max-seconds 0.01")
    assert (plan["circuits"], plan["shots"], plan["within_cap"]) == (4, 500, False)
    assert qnn_.json(f"{line} --mitigate-readout --max-seconds inf")["predictions"] == [0, 1, 1, 1]
    assert "cap of 499" in qnn_.error(f"{line} --max-shots 499")
    assert "--max-seconds" in qnn_.error(f"{line} --max-seconds 0.01")


def test_one_cap_and_one_plan_cover_every_fold(qnn_):
    line = "classify xor --epochs 1 --hidden none --device ibm:fake_fez --shots 50"
    alone, folded = (qnn_.json(f"{line} {more} --dry-run")["shots"] for more in ("", "--folds 2"))
    assert folded == 3 * alone
    assert "simulation of that machine" in qnn_(f"{line} --folds 2 --max-shots {folded}")
    assert "cap of" in qnn_.error(f"{line} --folds 2 --max-shots {folded - 1}")


def test_a_folder_that_cannot_be_written_is_named_before_training(qnn_, monkeypatch):
    # File modes do not bind the superuser, who may be running the tests.
    monkeypatch.setattr("os.access", lambda path, mode, **_: mode != os.W_OK)
    monkeypatch.setattr("qnn.RUSClassifier.fit", lambda *_: pytest.fail("trained"))
    assert "may not write" in qnn_.error("classify iris --save model.qnn")


@pytest.mark.parametrize("line", ["classify xor --epochs 2", "regress xor", "cluster xor"])
def test_commands_say_what_they_used_and_where_they_ran(qnn_, line):
    for command in (f"{line} --save m.qnn", "predict m.qnn xor --output o.csv"):
        assert "Features: 'x1', 'x2'." in qnn_(command)
        assert qnn_.json(command)["features"] == ["x1", "x2"]
    assert "Ran on the built-in simulator" in qnn_(line)


def test_a_named_device_is_reported(qnn_):
    line = "classify or --epochs 1 --hidden none --device default.qubit"
    assert "Ran the circuits on default.qubit." in qnn_(line)
    assert qnn_.json(line)["device"] == "default.qubit"


@pytest.mark.parametrize("charset", ["cp932", "cp1252", "ascii"])
def test_standard_input_and_a_console_that_lacks_a_letter(qnn_, charset):
    def run(line):
        rows = "面积é,y\n1,2\n4,8\n2,4\n".encode()
        result = CliRunner(charset=charset).invoke(main, line.split(), input=rows)
        assert result.exit_code == 0, result.output
        return result.stdout_bytes

    assert b"rows fitted: 1.0000" in run("regress - --target y --save m.qnn")
    assert run("predict m.qnn -").decode().startswith("面积é,y,prediction\n1,2,")


def test_only_warnings_that_a_user_can_act_on_are_shown(qnn_, monkeypatch):
    from qnn.tables import features

    def choose(*arguments, real=features.choose):
        for category in (DeprecationWarning, FutureWarning, SyntaxWarning, UserWarning):
            warnings.warn(category.__name__, category, stacklevel=1)
        return real(*arguments)

    monkeypatch.setattr(features, "choose", choose)
    notes = qnn_.json("cluster xor")["notes"]
    assert [note for note in notes if "Warning" in note] == ["Warning: UserWarning"]


@pytest.mark.parametrize("option", ["--save m.qnn", "--output o.csv", "--plot p.png"])
def test_a_failed_write_names_its_file(qnn_, monkeypatch, option):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert f"{option.split()[1]}: No space left" in qnn_.error(f"cluster xor {option}")
    assert not list(Path().iterdir())


def test_an_error_on_the_first_sheet_names_the_others(qnn_):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"Read me": ["Made today"]}).to_excel(book, sheet_name="Notes")
        pd.DataFrame({"x": [1, 4, 2], "y": [2, 8, 4]}).to_excel(book, sheet_name="Data")
    assert "--sheet chooses 'Data'" in qnn_.error("regress t.xlsx --target y")
    assert qnn_.json("regress t.xlsx --target y --sheet data")["coef"] == pytest.approx({"x": 2})


def test_more_rows_than_a_sheet_holds_are_refused_before_training(qnn_, monkeypatch):
    monkeypatch.setattr("qnn.tables.output._EXCEL_ROWS", 150)
    monkeypatch.setattr("qnn.RUSClassifier.fit", lambda *_: pytest.fail("trained"))
    assert "a sheet holds 150 rows" in qnn_.error("classify iris --output o.xlsx")
