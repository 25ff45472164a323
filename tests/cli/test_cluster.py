from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import qnn

TRIANGLES = nx.Graph(
    [(u, v, {"weight": 2.5}) for u, v in ("01", "12", "02", "34", "45", "35")]
    + [("2", "3", {"weight": 0.5})]
)


def test_iris_is_standardised_unless_told_not_to(qnn_):
    X = load_iris().data
    for flag, points in (("", scale(X)), ("--no-standardize", X)):
        found = qnn_.json(f"cluster iris -k 3 {flag}")
        best = KMeans(3, n_init=10, random_state=0).fit(points).inertia_
        assert found["cost"] == pytest.approx(best, rel=0.005)
        assert found["rows"] == len(found["labels"]) == 150
        assert ("standardised" in str(found["notes"])) == (not flag)


def test_saved_clusters_label_the_same_rows_alike(qnn_, pets):
    line = "cluster pets.csv --features length --target kind --save m.qnn --output o.csv"
    found = qnn_.json(line, "--plot", "p.png")
    assert found["labels"] == [0, 1] * 30
    assert found["adjusted_rand_index"] == 1
    assert pd.read_csv("o.csv")["cluster"].tolist() == found["labels"]
    assert qnn_.json("predict m.qnn pets.csv")["predictions"] == found["labels"]
    assert qnn.load("m.qnn").predict(pd.read_csv("pets.csv")).tolist() == found["labels"]
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    qnn_("predict m.qnn pets.csv --plot p.svg")
    assert "length (standardised)" in Path("p.svg").read_text()


@pytest.mark.parametrize(
    "write",
    [
        nx.write_edgelist,
        nx.write_weighted_edgelist,
        lambda G, path: nx.to_pandas_edgelist(G).to_csv(path, index=False),
        lambda G, path: nx.to_pandas_edgelist(G).to_csv(path, sep=";", decimal=",", index=False),
        lambda G, path: nx.write_weighted_edgelist(G.to_directed(), path),
        lambda G, path: (
            nx.to_pandas_edgelist(G).astype({"source": float}).to_csv(path, index=False)
        ),
        lambda G, path: nx.to_pandas_edgelist(G).assign(note="x").iloc[:, ::-1].to_csv(path),
        lambda G, path: nx.write_edgelist(
            nx.Graph((u, v, {"by": "a, b", **data, "n": 7}) for u, v, data in G.edges(data=True)),
            path,
        ),
        lambda G, path: Path(path).write_text(
            "% sym weighted\n% 7 6 6\n" + "\n".join(nx.generate_edgelist(G, data=["weight"]))
        ),
    ],
    ids=[
        "attributes",
        "weights",
        "csv",
        "decimal commas",
        "both ways",
        "1.0 for 1",
        "more columns",
        "more attributes",
        "comments",
    ],
)
def test_edge_lists(qnn_, write):
    write(TRIANGLES, "g.txt")
    assert "--edges distance or --edges similarity" in qnn_.error("cluster g.txt")
    found = qnn_.json("cluster g.txt --edges similarity")
    assert dict(zip(found["nodes"], found["labels"], strict=True)) == {
        str(node): node // 3 for node in range(6)
    }
    assert found["modularity"] == pytest.approx(nx.community.modularity(TRIANGLES, ["012", "345"]))


@pytest.mark.parametrize(("index", "ends"), [("", "ab"), ("", "uv"), ("id", "uv")])
def test_row_numbers_are_neither_nodes_nor_weights(qnn_, index, ends):
    pd.DataFrame(TRIANGLES.edges, columns=list(ends)).to_csv("g.csv", index_label=index)
    unweighted = nx.community.modularity(TRIANGLES, ["012", "345"], weight=None)
    assert qnn_.json("cluster g.csv --edges similarity")["modularity"] == pytest.approx(unweighted)


def test_a_node_spelled_two_ways(qnn_):
    Path("g.csv").write_text("u,v\nAnn,Bob\nBob,ANN\n")
    assert "'Ann' and 'ANN'" in qnn_.error("cluster g.csv --edges distance")
    found = qnn_.json("cluster g.csv --edges distance --categorical u,v")
    assert found["nodes"] == ["Ann", "Bob", "ANN"]


def test_distances_with_named_nodes_and_no_header(qnn_):
    Path("g.csv").write_text("=a,$b^$,8\n$b^$,c,1\n=a,c,2\n")
    found = qnn_.json("cluster g.csv --edges distance --output o.csv --plot p.svg --save m.qnn")
    assert (found["labels"], found["cost"]) == ([0, 1, 1], 1)
    assert Path("o.csv").read_text() == "node,cluster\n'=a,0\n$b^$,1\nc,1\n"
    assert qnn.load("m.qnn").nodes_ == ["=a", "$b^$", "c"]
    assert "graph" in qnn_.error("predict m.qnn g.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u,v,w\na,b,1\nb,a,2\n", "second weight"),
        ("u,v,w\na,b,1\nb,c,\n", "row 2 lacks"),
        ("u,v\n1,2\n2,3\n3,4\n#REF!,1\n", "'#REF!'"),
        ("u,v,w\na,b,1\nb,c,far\n", "'far'"),
        ("u,v,w,x\na,b,1,2\nb,c,1,2\n", "--features NODE,NODE,WEIGHT"),
    ],
)
def test_bad_edge_lists(qnn_, text, message):
    Path("g.csv").write_text(text)
    assert message in qnn_.error("cluster g.csv --edges distance")


def test_points_in_columns_named_like_edges(qnn_):
    np.savetxt("p.csv", [[0.1, 0.2], [0.3, 0.4], [5.5, 5.6]], "%g", ",", header="u,v", comments="")
    assert qnn_.json("cluster p.csv")["labels"] == [0, 0, 1]


def test_more_clusters_than_rows(qnn_):
    assert "more clusters than points" in qnn_.error("cluster xor -k 5")


@pytest.mark.parametrize("name", ["g.gml", "g.col", "gset"])
def test_graph_formats(qnn_, name):
    lines = [f"{u} {v} {weight}" for u, v, weight in TRIANGLES.edges(data="weight")]
    texts = {
        "g.gml": nx.generate_gml(TRIANGLES),
        "g.col": ["p edge 6 7", *(f"e {line}" for line in lines)],
        "gset": ["6 7", *lines],
    }
    Path(name).write_text("\n".join(texts[name]))
    assert "--edges distance or --edges similarity" in qnn_.error(f"cluster {name}")
    assert qnn_.json(f"cluster {name} --edges similarity")["labels"] == [0, 0, 0, 1, 1, 1]


def test_bounds_on_the_sizes(qnn_):
    found = qnn_.json("cluster iris -k 3 --size-min 50 --size-max 50 --no-standardize")
    assert (found["sizes"], found["cost"]) == ([50] * 3, pytest.approx(81.2778, abs=1e-4))
    nx.write_edgelist(nx.lollipop_graph(6, 2), "g.txt", data=False)
    assert qnn_.json("cluster g.txt --edges similarity --size-max 4")["sizes"] == [4, 4]
    assert "Lower --size-min to 50" in qnn_.error("cluster iris -k 3 --size-min 51")


def test_an_adjacency_matrix_is_a_graph_and_not_points(qnn_):
    nx.to_pandas_adjacency(nx.barbell_graph(3, 0)).to_csv("matrix.csv")
    assert "--edges" in qnn_.error("cluster matrix.csv")
    facts = qnn_.json("cluster matrix.csv --edges similarity")
    assert facts["labels"] == [0, 0, 0, 1, 1, 1]
    assert facts["modularity"] == pytest.approx(5 / 14)
