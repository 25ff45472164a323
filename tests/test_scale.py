"""Work that takes `n_jobs` gives the serial answer on a Dask cluster, even if a worker dies."""

import contextlib

import joblib
import networkx as nx
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream
from sklearn.datasets import make_blobs
from sklearn.model_selection import KFold, cross_val_score

import qnn

X, y = make_blobs(600, cluster_std=3, random_state=0)


def restarts(n_jobs):
    problem = qnn.Problem.from_graph(nx.gnm_random_graph(8, 16, seed=1), 3)
    result = qnn.QAOA(problem, depth=3, seed=0).solve(restarts=7, n_jobs=n_jobs)
    return result.angles, result.counts, result.history


def sub_problems(n_jobs):
    model = qnn.QAOAClustering(4, random_state=0, n_jobs=n_jobs).fit(X)
    return model.labels_, model.history_, model.n_shots_


def cross_validation(n_jobs):
    model = qnn.RUSClassifier(max_iter=5, shots=256, random_state=0)
    # joblib leaves an array with one worker, where it could die. A list travels with its task.
    folds = [(train.tolist(), test.tolist()) for train, test in KFold(4).split(X)]
    data = X.tolist(), y.tolist()
    return cross_val_score(model, *data, cv=folds, scoring="neg_log_loss", n_jobs=n_jobs)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("work", [restarts, sub_problems, cross_validation])
def test_cluster_gives_the_serial_answer(client, work):
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        parallel = work(-1)
    assert len({task["worker"] for task in stream.data}) == 2
    np.testing.assert_equal(parallel, work(None))


@pytest.mark.parametrize("work", [restarts, sub_problems, cross_validation])
def test_answer_survives_a_killed_worker(client, work, tmp_path):
    grave = tmp_path / "killed"

    class KillOnce(WorkerPlugin):
        """The first worker to finish a task dies before it can report."""

        def transition(self, key, start, finish, **details):
            if start == "executing":
                with contextlib.suppress(FileExistsError):
                    grave.touch(exist_ok=False)
                    psutil.Process().kill()

    client.wait_for_workers(2)
    client.register_plugin(KillOnce(), name="kill")
    with joblib.parallel_config(backend="dask"):
        parallel = work(-1)
    assert grave.exists()
    np.testing.assert_equal(parallel, work(None))
