"""The built-in tables, as CSV text with the target last, so that they are read like any file."""

from typing import Any

_LOADERS = {
    "iris": ("load_iris", "species"),
    "wine": ("load_wine", "cultivar"),
    "cancer": ("load_breast_cancer", "diagnosis"),
    "digits": ("load_digits", "digit"),
    "diabetes": ("load_diabetes", "progression"),
}
_SHAPES: dict[str, dict[str, Any]] = {
    "moons": {"noise": 0.15},
    "circles": {"noise": 0.08, "factor": 0.5},
}
_GATES = {"or": int.__or__, "xor": int.__xor__}
NAMES = (*_LOADERS, *_SHAPES, *_GATES)


def as_csv(name: str) -> str:
    if name in _GATES:
        return "x1,x2,y\n" + "".join(
            f"{a},{b},{_GATES[name](a, b)}\n" for a in (0, 1) for b in (0, 1)
        )
    from pandas import DataFrame
    from sklearn import datasets

    if name in _SHAPES:
        X, y = getattr(datasets, f"make_{name}")(400, random_state=0, **_SHAPES[name])
        return DataFrame({"x1": X[:, 0], "x2": X[:, 1], "y": y}).to_csv(index=False)
    loader, target = _LOADERS[name]
    data = getattr(datasets, loader)()
    y = data.target_names[data.target] if "target_names" in data else data.target
    return (
        DataFrame(data.data, columns=data.feature_names).assign(**{target: y}).to_csv(index=False)
    )
