"""The file format: what it keeps, what it refuses, and how it is written."""

import io
import json
import math
import os
import stat
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import qnn
from qnn.storage.atomic import replacing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.qnn"


def forge(path, content, version=1, array=None):
    with zipfile.ZipFile(path, "w") as archive:
        document = {"format": "qnn", "version": version, "content": content}
        archive.writestr("qnn.json", json.dumps(document))
        if array is not None:
            np.save(buffer := io.BytesIO(), array, allow_pickle=True)
            archive.writestr("0.npy", buffer.getvalue())


def test_plain_data_keeps_its_types(path):
    plain = {
        (0, "a"): [None, True, 2**80, 0.1, -math.inf, "é\n"],
        3: {"array": 0},
        "t": (frozenset([1]), ()),
    }
    arrays = [np.eye(2, dtype="f4"), np.array(["a", "bc"]), np.array([(1, 2), "x"], dtype=object)]
    qnn.save((plain, arrays), path)
    loaded, loaded_arrays = qnn.load(path)
    assert repr(loaded) == repr(plain)
    assert repr(loaded_arrays) == repr(arrays)
    assert all(array.flags.writeable for array in loaded_arrays)


@pytest.mark.parametrize("bits", ["PCG64", "MT19937", "Philox", "SFC64"])
def test_random_states_go_on(path, bits):
    modern, legacy = np.random.Generator(getattr(np.random, bits)(1)), np.random.RandomState(2)
    modern.random(), legacy.normal()
    sequence = np.random.SeedSequence(3).spawn(2)[1]
    qnn.save([modern, legacy, sequence], path)
    copies = qnn.load(path)
    assert (copies[0].random(), copies[1].normal()) == (modern.random(), legacy.normal())
    assert copies[2].generate_state(1) == sequence.generate_state(1)


def test_file_is_json_and_npy(path):
    qnn.save({"w": np.arange(3)}, path)
    with np.load(path, allow_pickle=False) as archive:
        content = {"dict": [["w", {"array": 0}]]}
        assert json.loads(archive["qnn.json"]) == {
            "format": "qnn",
            "version": 2,
            "content": content,
        }
        assert archive["0"].tolist() == [0, 1, 2]


def test_any_damage_is_named_or_harmless(path):
    value = {"w": np.arange(40.0), "name": "abc"}
    qnn.save(value, path)
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="damaged"):
            qnn.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            np.testing.assert_equal(qnn.load(path), value)
        except ValueError as error:
            assert "damaged" in str(error)


def test_newer_version_is_named(path):
    forge(path, {"unheard of": 1}, version=3)
    with pytest.raises(ValueError, match=r"version 3.*newer.*upgrade"):
        qnn.load(path)


def model(kind, arguments=(), state=()):
    return {"model": kind, "arguments": dict(arguments), "state": dict(state)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (model("colorsys.rgb_to_hls"), "not a kind of model"),
        (model("QAOAClustering", {"device": "default.qubit"}), "sets 'device'"),
        (model("QAOAClustering", state={"device": "default.qubit"}), "never saved"),
        (model("QAOAClustering", state={"__class__": 1}), "never saved"),
        (model("Pipeline", {"steps": [], "memory": "folder"}), "sets 'memory'"),
        ({"generator": {"bit_generator": "seed"}}, "not one of NumPy's"),
        ({"generator": {"bit_generator": "MT19937", "state": {"dict": [["pos", 999]]}}}, "buffer"),
        ({"array": 0}, "allow_pickle"),
    ],
)
def test_file_can_name_nothing_outside_the_list(path, content, message):
    forge(path, content, array=np.array([{}]))
    with pytest.raises(ValueError, match=message):
        qnn.load(path)


def test_code_is_refused_and_the_old_file_stays(path):
    qnn.save(1, path)
    with pytest.raises(TypeError, match=r"model\.metric.*function"):
        qnn.save(qnn.QAOAClustering(metric=lambda a, b: 0), path)
    assert qnn.load(path) == 1


def test_failed_write_leaves_the_old_file_and_no_litter(path):
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="Needs POSIX modes and links")
def test_write_follows_a_link_and_keeps_the_mode(path):
    path.touch(0o600)
    (link := path.with_name("latest.qnn")).symlink_to(path)
    qnn.save(7, link)
    assert (qnn.load(path), link.is_symlink()) == (7, True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_storage_imports_no_framework(path):
    code = (
        "import sys, qnn; qnn.save([1], sys.argv[1]); qnn.load(sys.argv[1]); "
        "print({'torch', 'jax', 'pennylane', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "set()"
