"""The one rule for a model's settings: assigning to one is the same as `set_params`."""

from typing import Any, Self


class Configurable:
    """A base for models that check and digest their arguments when they are built.

    A subclass ends its `__init__` by putting its arguments, as they were given, in `_arguments`.
    Each can then be read as an attribute, and assigning to one builds the model anew, so that
    nothing derived from the old value is left. What was learnt, in attributes that end in `_`,
    is kept. scikit-learn's estimators follow the same rule by reading their attributes on use.
    """

    _arguments: dict[str, Any]

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """The constructor's arguments."""
        return dict(self._arguments)

    def set_params(self, **changes: Any) -> Self:
        """Change arguments, such as `device` and `shots`. If one is refused, none is changed."""
        learnt = {name: value for name, value in vars(self).items() if name.endswith("_")}
        self.__dict__ = vars(self.replace(**changes)) | learnt
        return self

    def replace(self, **changes: Any) -> Self:
        """A new model with other arguments. This one stays as it is."""
        return type(self)(**self._arguments | changes)

    def __getattr__(self, name: str) -> Any:
        # Through `vars`, since a model that is being unpickled has no arguments yet.
        arguments = vars(self).get("_arguments", {})
        if name not in arguments:
            # Raises Python's own error, or the one from inside a property, which would be hidden.
            return super().__getattribute__(name)
        return arguments[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_arguments", ()):
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)
