"""A graph from a table of its edges."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from qnn.tables import adjacency, columns, numeric
from qnn.tables.features import ID_NAME
from qnn.tables.table import Table
from qnn.tables.wording import count, fold, listing

_ENDS = ("source target", "from to", "u v", "src dst", "node1 node2", "node_1 node_2")


def _named_ends(names: list[str]) -> list[str]:
    folded = {fold(name): name for name in names}
    pairs = [pair for pair in map(str.split, _ENDS) if set(pair) <= set(folded)]
    return [folded[end] for end in pairs[0]] if pairs else []


def looks_like_edges(table: Table) -> bool:
    """Whether the table's header or its contents say that it lists edges."""
    named = _named_ends(table.names)
    names = [name for name in table.names if name not in table.index]
    if not named and len(names) not in (2, 3):
        return False
    starts, ends = map(table.text, named or names[:2])
    nodes = pd.concat([starts, ends])
    whole = nodes.str.fullmatch(r"[0-9]+(?:\.0)?").all()
    if not whole and (nodes.str.fullmatch(numeric.ANY_NUMBER) | (nodes == "")).any():
        return False
    shared = not set(starts.unique()).isdisjoint(ends.unique())
    if named:
        return shared or len(names) <= 3
    repeats = pd.DataFrame({"start": starts, "end": ends}).duplicated().any()
    if repeats or (starts == ends).any() or not shared:
        return False
    if whole and (table.has_header or table.separator != " "):
        # Points with whole coordinates look the same.
        table.notes.append("Each row is taken as a point; if the rows are edges, pass --edges.")
        return False
    return True


def _edge_columns(table: Table, names: list[str]) -> list[str]:
    """The two ends and the weight, by their usual names or else by their order."""
    names = [name for name in names if (table.text(name) != "").any()]
    weight = [name for name in names if fold(name) == "weight"]
    if ends := _named_ends(names):
        others = [name for name in names if name not in ends and not ID_NAME.search(name)]
        return ends + (weight or others)
    return [name for name in names if name not in weight] + weight


def _refuse_edge_taken_for_header(table: Table) -> None:
    """Above two columns of names, two more names may as well be an edge."""
    settled = not table.header_guessed or _named_ends(table.names)
    if not settled and not any(numeric.Written(table, name).marks for name in table.names):
        raise ValueError(
            f"The first row ({listing(table.names)}) may be column names or an edge. Pass "
            "--header or --no-header."
        )


def _refuse_comment_taken_for_edge(table: Table, ends: list[str]) -> None:
    """Hashtags may be nodes, but if only first cells start with #, those rows may be comments."""
    first, second = (table.text(name).str.startswith("#") for name in ends)
    if first.any() and not second.any() and ends[0] not in table.categorical:
        raise ValueError(
            f"Data row {first.argmax() + 1} starts with #, and may be a comment or an edge. Remove "
            f"it, or pass --categorical {ends[0]} if it is an edge."
        )


def read_graph(
    table: Table, chosen: Sequence[str], excluded: Sequence[str], declared: Sequence[str] = ()
) -> Any:
    """The undirected graph whose edges are the rows: two nodes, and a weight if there is one.

    Args:
        table: The edges, or else the graph's matrix.
        chosen: The columns of the two nodes and the weight, if the user named them.
        excluded: Columns not to use.
        declared: Nodes that belong to the graph even if they have no edge.
    """
    import networkx as nx

    named_as_edges = _named_ends(table.names) or list(map(fold, table.names[2:])) == ["weight"]
    may_be_matrix = not (chosen or declared or named_as_edges)
    if may_be_matrix and (graph := adjacency.read_graph(table, excluded)) is not None:
        return graph
    unwanted = {*table.find_all(excluded), *table.index}
    if not (names := table.find_all(chosen)):
        _refuse_edge_taken_for_header(table)
        names = _edge_columns(table, [name for name in table.names if name not in unwanted])
    if len(names) not in (2, 3) or fold(names[1]) == "weight":
        raise ValueError(
            "An edge list has two columns of nodes and may have one of weights; got "
            f"{listing(names)}. Choose them with --features NODE,NODE,WEIGHT. A matrix has a row "
            "and a column of numbers for each node, and no others."
        )
    if table.separator == " ":
        _refuse_comment_taken_for_edge(table, names[:2])
    weighted = len(names) == 3
    pair = [columns.identifiers(table, name, columns.read(table, name)) for name in names[:2]]
    weights = columns.numbers(table, names[2]) if weighted else np.ones(table.n_rows)
    if (gaps := pair[0].isna() | pair[1].isna() | np.isnan(weights)).any():
        raise ValueError(
            f"Data row {gaps.argmax() + 1} lacks a node or its weight. Mend or remove it, or name "
            "the columns of nodes in --categorical if a word such as NA is a node."
        )
    starts, ends = ([str(node) for node in column] for column in pair)
    nodes = list(dict.fromkeys(chain(declared, *zip(starts, ends, strict=True))))
    columns.refuse_two_spellings(table, names[:2], nodes)
    graph = nx.Graph()
    graph.add_nodes_from(sorted(nodes, key=int) if all(map(str.isdecimal, nodes)) else nodes)
    for row, (start, end, weight) in enumerate(zip(starts, ends, weights.tolist(), strict=True), 1):
        if graph.get_edge_data(start, end, {"weight": weight})["weight"] != weight:
            raise ValueError(
                f"Data row {row} gives the edge between {start!r} and {end!r} a second weight. "
                "The graph is undirected, so merge the two rows."
            )
        graph.add_edge(start, end, weight=weight)
    repeats = table.n_rows - graph.number_of_edges()
    table.notes.append(
        f"Read {count(len(graph), 'node')} from {names[0]!r} and {names[1]!r}, and "
        f"{count(graph.number_of_edges(), 'edge')} weighing {repr(names[2]) if weighted else 1}"
        + (f"; {count(repeats, 'repeated edge')} counted once." if repeats else ".")
    )
    return graph
