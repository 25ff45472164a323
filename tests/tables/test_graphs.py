"""Every way to write a graph gives the same nodes and edges, or a question."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io

from qnn import TooLargeError
from qnn.tables import graph_files, graphs
from qnn.tables.source import open_source
from qnn.tables.table import Dialect

PAIRS = [(1, 2), (2, 3), (1, 3), (4, 5), (5, 6), (4, 6), (3, 4)]
GRAPH = nx.empty_graph(map(str, range(1, 8)))  # Node 7 has no edge.
GRAPH.add_weighted_edges_from((str(u), str(v), u / 2) for u, v in PAIRS)
WEIGHTED = "".join(f"{u} {v} {u / 2}\n" for u, v in PAIRS)
PLAIN = "".join(f"{u - 1} {v - 1}\n" for u, v in PAIRS)


@pytest.fixture
def read_graph(tmp_path):
    def read_graph(content, name="g.txt", **dialect):
        path = tmp_path / name
        content(path) if callable(content) else path.write_text(content)
        table, nodes = graph_files.read_edges(open_source(path), Dialect(**dialect), [])
        return graphs.read_graph(table, (), (), nodes)

    return read_graph


FILES = {
    "g.gml": lambda path: nx.write_gml(GRAPH, path),
    "g.gml.gz": lambda path: nx.write_gml(GRAPH, path),
    "values.gml": "\n".join(nx.generate_gml(GRAPH)).replace("weight", "value"),
    "repeated edges.gml": "\n".join(nx.generate_gml(GRAPH.to_directed())).replace("directed 1", ""),
    "multigraph.gml": lambda path: nx.write_gml(nx.MultiGraph(GRAPH), path),
    "g.graphml": lambda path: nx.write_graphml(GRAPH, path),
    "directed.graphml": lambda path: nx.write_graphml(GRAPH.to_directed(), path),
    "sparse.mtx": lambda path: scipy.io.mmwrite(path, nx.to_scipy_sparse_array(GRAPH)),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, nx.to_numpy_array(GRAPH)),
    "g.col": "c two triangles\nc\np edge 7 7\n" + "".join(f"e {u} {v} {u / 2}\n" for u, v in PAIRS),
    "G1": "7 7 \n" + WEIGHTED,
}


@pytest.mark.parametrize("name", FILES)
def test_formats(read_graph, name):
    graph = read_graph(FILES[name], name)
    assert list(graph) == list(GRAPH)
    assert nx.utils.graphs_equal(graph, GRAPH)


def test_gml_with_no_labels_and_some_weights(read_graph):
    nodes = "".join(f"node [ id {i} ] " for i in (1, 2, 3))
    text = f"graph [ {nodes} edge [ source 1 target 2 weight 4 ] edge [ source 2 target 3 ] ]"
    assert list(read_graph(text, "g.gml").edges(data="weight")) == [("1", "2", 4), ("2", "3", 1)]


def test_a_count_line_that_could_be_an_edge(read_graph):
    with pytest.raises(ValueError, match=r"'6 7', may count.*--header.*--no-header"):
        read_graph("6 7\n" + PLAIN)
    graph = read_graph("6 7\n" + PLAIN, header=True)
    assert nx.community.modularity(graph, ["012", "345"]) == pytest.approx(0.3571, abs=1e-4)
    assert len(read_graph("6 7\n" + PLAIN, header=False)) == 8
    assert len(read_graph("6 9\n" + PLAIN)) == 8


def test_a_first_edge_that_could_be_a_header(read_graph):
    text = "Gus,Hal\nAnn,Bob\nBob,Cy\nAnn,Cy\n"
    with pytest.raises(ValueError, match=r"'Gus', 'Hal'.*--header or --no-header"):
        read_graph(text)
    assert len(read_graph(text, header=False)) == 5
    assert len(read_graph(text, header=True)) == len(read_graph(text.replace("Gus,Hal", "from,to")))


@pytest.mark.parametrize(
    "comments", ["#my ring\n", "#ring\n", "#a b c\n", "#line 1\n" * 21, "% 3\n"]
)
@pytest.mark.parametrize("ring", ["0 1\n1 2\n2 0\n", "ring b\nb c\nc ring\n", "0,1\n1,2\n2,0\n"])
def test_comments(read_graph, comments, ring):
    assert nx.is_isomorphic(read_graph(comments + ring), nx.cycle_graph(3))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.col", "p edge 3 5\ne 1 2\ne 2 3\n", "declares 5 edges and lists 2"),
        ("g.col", "p edge 3 2\ne 1 2\ne 2 9\n", "nodes 1 to 3, and has an edge at '9'"),
        ("g.mtx", "%%MatrixMarket matrix coordinate real general\n2 3 1\n1 2 1\n", "square"),
        ("g.mtx", "%%MatrixMarket matrix array real general\n2 2\n0\n1\n2\n0\n", "second weight"),
        ("g.txt", "a b\n#more edges\nb c\n", "row 2 .* may be a comment"),
        ("g.graphml", "<graphml", "cannot be read as a .graphml file"),
    ],
)
def test_bad_files(read_graph, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_graph(text, name)


def test_declared_sizes_meet_the_limits_before_memory(read_graph):
    with pytest.raises(TooLargeError, match="nodes"):
        read_graph("p edge 9000000000 1\ne 1 2\n")
    with pytest.raises(TooLargeError, match="cells"):
        read_graph("%%MatrixMarket matrix array real general\n900000 900000\n1\n", "g.mtx")


def test_hashtags_are_nodes(read_graph):
    assert list(read_graph("#a #b\nc #a\n#b c\n")) == ["#a", "#b", "c"]


FRAME = nx.to_pandas_adjacency(GRAPH)
NUMBERED = pd.DataFrame(FRAME.to_numpy())
# How each is written, and the number of its first node.
MATRICES = {
    "named.csv": (FRAME.to_csv, 1),
    "named.xlsx": (FRAME.to_excel, 1),
    "named.parquet": (FRAME.to_parquet, 1),
    "corner.csv": (FRAME.rename_axis("node").to_csv, 1),
    "rows in another order.csv": (FRAME[::-1].to_csv, 1),
    "names last.csv": (FRAME.assign(note="x", node=FRAME.index).to_csv(index=False), 1),
    "closing commas.csv": (FRAME.to_csv().replace("\n", ",\n"), 1),
    "empty cells.csv": (FRAME[FRAME > 0].to_csv, 1),
    "headings from 1.csv": (FRAME.to_csv(index=False), 1),
    "headings from 0.csv": (NUMBERED.to_csv(index=False), 0),
    "bare.txt": (lambda path: np.savetxt(path, FRAME), 0),
    "lower triangle.txt": (lambda path: np.savetxt(path, np.tril(FRAME)), 0),
}


@pytest.mark.parametrize("name", MATRICES)
def test_adjacency_matrices(read_graph, name):
    content, first = MATRICES[name]
    expected = nx.relabel_nodes(GRAPH, lambda node: str(int(node) - 1 + first))
    # Numbers above numbers are a question for any table.
    graph = read_graph(content, name, header=None if name.endswith(".txt") else True)
    assert nx.utils.graphs_equal(graph, expected)


@pytest.mark.parametrize(
    "text",
    [
        "0,1,1\n1,0,0\n1,0,0\n",
        "a,b,c\n0,2,3\n2,0,4\n3,4,0\n",
        "0,1,2\n0,2,3\n2,0,4\n3,4,0\n",
        "0 5\n5 0\n",
    ],
)
def test_a_small_square_table_may_be_edges_or_a_matrix(read_graph, text):
    with pytest.raises(ValueError, match="list of edges or the matrix"):
        read_graph(text)


def test_small_square_tables_that_leave_no_doubt(read_graph):
    assert list(read_graph(",a,b,c\na,0,2,0\nb,2,0,4\nc,0,4,0\n").edges) == [("a", "b"), ("b", "c")]
    star = read_graph("1,2,3,4\n0,1,1,1\n1,0,0,0\n1,0,0,0\n1,0,0,0\n")
    assert list(star.edges) == [("1", "2"), ("1", "3"), ("1", "4")]
    assert list(read_graph("0 1\n1 2\n").edges) == [("0", "1"), ("1", "2")]
    assert read_graph("a,b,weight\n0,1,2\n1,0,2\n1,2,0\n").size() == 2
    assert read_graph("a,b,w,\n1,2,3,\n2,3,1,\n3,4,2,\n4,1,1,\n").size("weight") == 7
    assert read_graph("0 1 8\n1 2 1\n0 2 2\n").size("weight") == 11


def test_a_directed_matrix_is_refused(read_graph):
    with pytest.raises(ValueError, match="2 from 'a' to 'b' and 3 back"):
        read_graph(",a,b\na,0,2\nb,3,0\n")


def test_a_matrix_that_lacks_rows_is_refused(read_graph):
    with pytest.raises(ValueError, match="a row and a column of numbers for each node"):
        read_graph(",a,b,c,d\na,0,2,1,1\nb,2,0,1,1\n")
