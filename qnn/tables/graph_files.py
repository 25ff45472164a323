"""A graph file of any format as a table of its edges, and the nodes that it declares."""

import dataclasses
import re
from typing import Any

import pandas as pd

from qnn.errors import TooLargeError
from qnn.tables import delimited, formats, limits
from qnn.tables.source import Source, read_as
from qnn.tables.table import Dialect, Table
from qnn.tables.wording import count

_EDGE_LISTS = (".edges", ".edgelist")
# networkx.write_edgelist ends each line with a dict of the edge's attributes.
_ATTRIBUTES = re.compile(r" (\{(?:'.*)?\})$", re.MULTILINE)
_WEIGHT = re.compile(r"(?:^\{|, )'weight': (?:np\.\w+\()?([^,{}()]+)")
_DIMACS = re.compile(r"(?:[ \t]*(?:c.*)?\n)*+p[ \t]+[a-z]+[ \t]+(\d+)[ \t]+(\d+)\s", re.IGNORECASE)
_DIMACS_EDGE = re.compile(r"^[ \t]*[ea][ \t]+(.*\n)", re.MULTILINE)
# Gset starts with "nodes edges", and Matrix Market without its banner with "nodes nodes edges".
_COUNTS = re.compile(r"(?:[ \t]*(?:[#%].*)?\n)*+[ \t]*((\d+)(?:[ \t]+\2)?[ \t]+(\d+))[ \t]*\n")
_EDGE = re.compile(r"^[ \t]*(\d+)[ \t]+(\d+)(.*)", re.MULTILINE)
_GML_OPENING = re.compile(r"^\s*graph\s*\[", re.MULTILINE)


def declares_graph(source: Source, dialect: Dialect) -> bool:
    """Whether the file's extension or its first lines say that it holds a graph."""
    if source.suffix in (*formats.GRAPHS, *_EDGE_LISTS):
        return True
    if source.suffix in (*formats.WORKBOOKS, *formats.READERS):
        return False
    text = delimited.without_margins(source.text(dialect.charset), dialect)
    counted = _counted_edges(text)
    has_attributes = _ATTRIBUTES.search(text.partition("\n")[0])
    return bool(_DIMACS.match(text) or has_attributes or (counted and not counted.like_an_edge))


def read_edges(source: Source, dialect: Dialect, notes: list[str]) -> tuple[Table, list[str]]:
    """The edges, and any nodes that the file declares, which need not all have an edge."""
    if source.suffix in formats.GRAPHS:
        with read_as(source.suffix, source.name):
            edges, nodes = (_matrix if source.suffix == ".mtx" else _marked_up)(source, dialect)
        declared = dataclasses.replace(dialect, categorical=("source", "target"))
        return Table(edges, declared, notes), nodes
    if source.suffix in (*formats.WORKBOOKS, *formats.READERS) or dialect.sheet:
        return formats.read_table(source, dialect, notes), []
    text = delimited.without_margins(source.text(dialect.charset), dialect)
    headless = dataclasses.replace(dialect, skip=0, skip_footer=0, header=False)
    if problem := _DIMACS.match(text):
        edges, n_edges = _DIMACS_EDGE.findall(text), int(problem[2])
        if n_edges not in (len(edges), len(edges) / 2, 2 * len(edges)):  # Some count both ways.
            raise ValueError(
                f"{source.name} declares {count(n_edges, 'edge')} and lists {len(edges):,}."
            )
        return _numbered("".join(edges), int(problem[1]), headless, notes)
    if dialect.header is not False and (counted := _counted_edges(text)):
        if counted.like_an_edge and not dialect.header:
            raise ValueError(
                f"The first line, {counted.line!r}, may count the nodes and edges or be an edge "
                "itself. Pass --header if it counts them, or --no-header if it is an edge."
            )
        return _numbered(counted.edges, counted.n_nodes, headless, notes)
    plain = _ATTRIBUTES.sub(lambda found: f" {[*_WEIGHT.findall(found[1]), 1][0]}", text)
    return delimited.read(plain, dataclasses.replace(headless, header=dialect.header), notes), []


@dataclasses.dataclass
class _Counted:
    line: str
    n_nodes: int
    edges: str
    like_an_edge: bool


def _counted_edges(text: str) -> _Counted | None:
    """The edges under a first line that counts them and their nodes, if the counts are right."""
    if not (counts := _COUNTS.match(text)):
        return None
    body, n_nodes = text[counts.end() :], int(counts[2])
    edges = _EDGE.findall(body)
    if not 0 < len(edges) == int(counts[3]):
        return None
    if len({node for edge in edges for node in edge[:2]}) > n_nodes:
        return None
    like_an_edge = len(counts[1].split()) == 2 + len(edges[0][2].split())
    return _Counted(counts[1], n_nodes, body, like_an_edge)


def _numbered(
    text: str, n_nodes: int, dialect: Dialect, notes: list[str]
) -> tuple[Table, list[str]]:
    table = delimited.read(text, dialect, [])
    table.notes = notes
    ends = {node for name in table.names[:2] for node in table.text(name).unique()}
    nodes = _node_numbers(n_nodes, first=0 if "0" in ends else 1)
    if not ends <= set(nodes):
        raise ValueError(
            f"The file declares the nodes {nodes[0]} to {nodes[-1]}, and has an edge at "
            f"{min(ends - set(nodes))!r}."
        )
    return table, nodes


def _node_numbers(n_nodes: int, first: int) -> list[str]:
    if n_nodes > limits.MAX_NODES:
        raise TooLargeError(f"The graph has {n_nodes:,} nodes; the limit is {limits.MAX_NODES:,}.")
    return [str(node) for node in range(first, first + max(n_nodes, 1))]


def _matrix(source: Source, dialect: Dialect) -> tuple[pd.DataFrame, list[str]]:
    from scipy import io, sparse

    n_rows, n_columns, n_entries, _, field, _ = io.mminfo(source.stream())
    if n_rows != n_columns or field == "complex":
        raise ValueError(
            f"a graph's matrix is real and square; got {n_rows} × {n_columns} {field}."
        )
    nodes = _node_numbers(n_rows, first=1)
    limits.check_shape(n_entries, 3)
    matrix = sparse.coo_array(io.mmread(source.stream(), spmatrix=False))
    if (matrix != matrix.T).nnz == 0:
        matrix = sparse.triu(matrix)
    edges = {"source": matrix.row + 1, "target": matrix.col + 1, "weight": matrix.data}
    return pd.DataFrame(edges), nodes


def _marked_up(source: Source, dialect: Dialect) -> tuple[pd.DataFrame, list[str]]:
    import networkx as nx

    names: dict[Any, str] = {}
    if source.suffix == ".gml":
        # Many published files list an edge twice, which networkx allows only in a multigraph.
        text = _GML_OPENING.sub(r"\g<0> multigraph 1 ", source.text(dialect.charset), count=1)
        graph = nx.parse_gml(text, label=None)
        names = {node: str(label).strip() for node, label in graph.nodes(data="label") if label}
    else:
        graph = nx.read_graphml(source.stream())
    if len(set(names.values())) != len(graph):
        names = {node: str(node).strip() for node in graph}
    defaults = graph.graph.get("edge_default", {})
    edges = pd.DataFrame([defaults | attributes for *_, attributes in graph.edges(data=True)])
    if "weight" in edges:  # As in networkx, an edge with no weight weighs 1.
        edges = edges.fillna({"weight": 1})
    kept = [name for name in edges if name == "weight" or edges[name].dtype.kind in "if"]
    ends = pd.DataFrame(
        [(names[u], names[v]) for u, v in graph.edges()], columns=["source", "target"]
    )
    return ends.join(edges[kept]), list(names.values())
