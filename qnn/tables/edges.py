"""A graph from a list of its edges."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from qnn.tables import columns
from qnn.tables.names import fold
from qnn.tables.table import Table
from qnn.tables.wording import count, listing

_ENDS = ("source target", "from to", "u v", "src dst", "node1 node2", "node_1 node_2")
# networkx.write_edgelist ends each line with a dict of the edge's attributes.
_ATTRIBUTES = re.compile(r" (\{(?:'.*)?\})$", re.MULTILINE)
_WEIGHT = re.compile(r"(?:^\{|, )'weight': (?:np\.\w+\()?([^,{}()]+)")


def plain_weights(text: str) -> str:
    """`text` with each dict of attributes as its weight, or as 1 if it has none."""
    return _ATTRIBUTES.sub(lambda match: f" {[*_WEIGHT.findall(match[1]), 1][0]}", text)


def _named_ends(names: list[str]) -> list[str]:
    folded = {fold(name): name for name in names}
    pairs = [pair for pair in map(str.split, _ENDS) if set(pair) <= set(folded)]
    return [folded[end] for end in pairs[0]] if pairs else []


def looks_like_edges(table: Table, path: Path) -> bool:
    """Whether the file's name, its header or its contents say that it lists edges."""
    if path.suffix.lower() in (".edges", ".edgelist"):
        return True
    named = _named_ends(table.names)
    names = [name for name in table.names if name not in table.index]
    if not named and len(names) not in (2, 3):
        return False
    starts, ends = map(table.cell, named or names[:2])
    [(simple, shared, whole, words)] = table.query(
        f"""SELECT count(DISTINCT ({starts}, {ends})) = count(*) AND bool_and({starts} != {ends}),
            bool_or({starts} IN (SELECT {ends} FROM grid)),
            bool_and(regexp_full_match({starts} || ' ' || {ends}, '\\d+(\\.0)? \\d+(\\.0)?')),
            bool_and(regexp_matches({starts}, '\\pL') AND regexp_matches({ends}, '\\pL')
                AND try_cast({starts} AS DOUBLE) IS NULL)
        FROM grid"""
    )
    if named:
        return (shared or len(names) <= 3) and (whole or words)
    if simple and shared and whole and (table.has_header or table.separator != " "):
        # Points with whole coordinates look the same.
        table.notes.append("Each row is taken as a point; if the rows are edges, pass --edges.")
        return False
    return simple and shared and (whole or words)


def _edge_columns(table: Table, names: list[str]) -> list[str]:
    """The two ends and the weight, by their usual names or else by their order."""
    names = [name for name in names if table.has(f"{table.cell(name)} != ''")]
    weight = [name for name in names if fold(name) == "weight"]
    if ends := _named_ends(names):
        others = [name for name in names if name not in ends and not columns.ID_NAME.search(name)]
        return ends + (weight or others)
    return [name for name in names if name not in weight] + weight


def read_graph(table: Table, chosen: list[str], excluded: list[str]) -> Any:
    """The undirected graph whose edges are the rows: two nodes, and a weight if there is one."""
    import networkx as nx

    unwanted = {*excluded, *table.index}
    names = chosen or _edge_columns(table, [name for name in table.names if name not in unwanted])
    if len(names) not in (2, 3) or fold(names[1]) == "weight":
        raise ValueError(
            "An edge list has two columns of nodes and may have one of weights; got "
            f"{listing(names)}. Choose them with --features NODE,NODE,WEIGHT."
        )
    weighted = len(names) == 3
    pair = [columns.identifiers(table, name) for name in names[:2]]
    weights = columns.numbers(table, names[2]) if weighted else np.ones(table.n_rows)
    if (gaps := pair[0].isna() | pair[1].isna() | np.isnan(weights)).any():
        raise ValueError(
            f"Data row {gaps.argmax() + 1} lacks a node or its weight. Mend or remove it, or name "
            "the columns of nodes in --categorical if a word such as NA is a node."
        )
    starts, ends = ([str(node) for node in column] for column in pair)
    nodes = list(dict.fromkeys(chain.from_iterable(zip(starts, ends, strict=True))))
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
