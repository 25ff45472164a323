"""Write api.md from the docstrings: `python docs/make_api.py`."""

import inspect
from pathlib import Path

import qnn


def signature(name, thing):
    """A call with defaults and without types, which the docstring explains."""
    found = inspect.signature(thing)
    kept = [
        each.replace(annotation=each.empty)
        for each in found.parameters.values()
        if each.name not in ("self", "cls")
    ]
    return f"{name}{found.replace(parameters=kept, return_annotation=found.empty)}"


def entry(name, thing, level):
    summary, _, details = inspect.getdoc(thing).partition("\n\n")
    parts = [f"{'#' * level} {name}"]
    if callable(thing) and not (inspect.isclass(thing) and issubclass(thing, Exception)):
        parts.append(f"`{signature(name, thing)}`")
    return [*parts, summary, *([f"```\n{details}\n```"] if details else [])]


def members(cls):
    for name, member in vars(cls).items():
        own = isinstance(member, property | classmethod) or inspect.isfunction(member)
        public = name == "__call__" or not name.startswith("_")
        if own and public and member.__doc__:
            yield name, getattr(cls, name)


def public():
    yield from ((name, getattr(qnn, name)) for name in qnn.__all__ if name != "plot")
    for module in ("torch", "plot"):
        for name in getattr(qnn, module).__all__:
            yield f"{module}.{name}", getattr(getattr(qnn, module), name)


def page():
    parts = ["# API reference", "Drawn from the docstrings by `python docs/make_api.py`."]
    for name, thing in public():
        parts += entry(f"qnn.{name}", getattr(thing, "tape_transform", thing), 2)
        for member_name, member in members(thing) if inspect.isclass(thing) else ():
            parts += entry(f"{thing.__name__}.{member_name}", member, 3)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
