"""The base of the many small types that say what is wrong, and the way to their English."""

from functools import singledispatch
from importlib import import_module
from typing import Annotated, Any, ClassVar, TypeVar, dataclass_transform

_T = TypeVar("_T")
Detail = Annotated[_T, "detail"]
"""A field that may differ between values that are reported as one. `Value.gist` leaves it out."""


@singledispatch
def english(value: object) -> str:
    """Returns the sentence for a cause, a problem, a reason or advice.

    `report.problems` registers the implementations, and is loaded at the first call. This lets an
    error or a lock quote a cause with `str`, and is the one place where a layer calls upwards.
    """
    import_module("cudalock.report.problems")
    if (implementation := english.dispatch(type(value))) is english.dispatch(object):
        raise NotImplementedError(f"there are no words for {value!r}")
    return implementation(value)


@dataclass_transform(frozen_default=True)
class Value:
    """A frozen record, whose fields are its annotations. Values of different types are unequal.

    A dataclass compiles its methods when it is defined, which for a hundred types would slow
    every command. These share theirs.
    """

    __match_args__: ClassVar[tuple[str, ...]] = ()
    _essential: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, object]] = {}

    def __init_subclass__(cls) -> None:
        own = cls.__annotations__
        cls.__match_args__ += tuple(own)  # type: ignore[misc]
        cls._essential += tuple(name for name in own if not hasattr(own[name], "__metadata__"))
        cls._defaults = cls._defaults | {name: vars(cls)[name] for name in own if name in vars(cls)}

    def __init__(self, *values: object, **named: object) -> None:
        given = self._defaults | dict(zip(self.__match_args__, values, strict=False)) | named
        vars(self).update((name, given[name]) for name in self.__match_args__)

    @property
    def gist(self) -> tuple[object, ...]:
        """The type and the fields that are no `Detail`. Values that share it have one sentence."""
        fields = (getattr(self, name) for name in self._essential)
        return type(self), *(each.gist if isinstance(each, Value) else each for each in fields)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"

    def __str__(self) -> str:
        return english(self)
