"""Records with their private texts taken out.

Numbers, ids and fixed words cannot quote anybody, and stay. A hidden record keeps its type, so that any client,
however old, can read it.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, inspect
from msgspec.structs import replace

from jobtrail.events import dags
from jobtrail.events.spec import Sweep
from jobtrail.events.wording import HIDDEN
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.privacy import public

S = TypeVar("S", bound=Struct)

_TEXTS = inspect.StrType, inspect.BytesType, inspect.AnyType, inspect.RawType, inspect.CustomType


class Fields(NamedTuple):
    """The fields of one type of record that hiding changes."""

    private: tuple[str, ...]
    nested: tuple[str, ...]
    """These hold records, which have private fields of their own."""


def is_restricted(state: PoolState, actor: str) -> bool:
    """Whether others' texts are hidden from this user."""
    return state.policy.private_jobs and not state.is_admin(actor)


def hidden(record: S) -> S:
    """The record as a stranger sees it."""
    private, nested = fields_to_hide(type(record))
    changes = {name: _blank(value) for name in private if (value := getattr(record, name))}
    changes |= {name: _each_hidden(value) for name in nested if (value := getattr(record, name))}
    return replace(record, **changes) if changes else record


def hidden_details(details: dict[str, Any]) -> dict[str, Any]:
    """Likewise, for those of a history entry."""
    return {key: _hidden_detail(key, value) for key, value in details.items()}


@cache
def fields_to_hide(record: type[Struct]) -> Fields:
    if record in public.RECORDS:
        return Fields((), ())
    described, shown = inspect.type_info(record), public.fields_of(record)
    assert isinstance(described, inspect.StructType)
    private, nested = [], []
    for field in described.fields:
        if field.name in shown:
            continue
        parts = list(parts_of(field.type))
        if any(isinstance(part, _TEXTS) for part in parts):
            private.append(field.name)
        elif any(isinstance(part, inspect.StructType) and any(fields_to_hide(part.cls)) for part in parts):
            nested.append(field.name)
    return Fields(tuple(private), tuple(nested))


def parts_of(kind: inspect.Type) -> Iterator[inspect.Type]:
    """The plain types and the records that a type is made of."""
    inner: tuple[inspect.Type, ...]
    match kind:
        case inspect.UnionType(types=inner) | inspect.TupleType(item_types=inner):
            pass
        case inspect.CollectionType():
            inner = (kind.item_type,)
        case inspect.DictType():
            inner = kind.key_type, kind.value_type
        case inspect.Metadata():
            inner = (kind.type,)
        case inspect.NamedTupleType() | inspect.TypedDictType() | inspect.DataclassType():
            inner = tuple(field.type for field in kind.fields)
        case _:
            yield kind
            return
    for each in inner:
        yield from parts_of(each)


def _each_hidden(value: Any) -> Any:
    match value:
        case Sweep():
            return _hidden_sweep(value)
        case Struct():
            return hidden(value)
        case list() | tuple():
            return type(value)(map(_each_hidden, value))
    return _blank(value)


def _hidden_sweep(sweep: Sweep) -> Sweep | None:
    """Readers count on a row for each job of a DAG, and can do without any other sweep."""
    if not dags.has_step_columns(sweep.columns):
        return None
    return Sweep(dags.COLUMNS, [dags.StepRow(HIDDEN).texts()] * len(sweep.rows))


def _blank(value: Any) -> Any:
    """What stands for a private value that is not empty."""
    match value:
        case str():
            return HIDDEN
        case [str(), *_]:
            return type(value)([HIDDEN])
    return type(value)()


def _hidden_detail(key: str, value: Any) -> Any:
    if not value or key in public.DETAILS or isinstance(value, int | float):
        return value
    if key not in public.RECORDS_IN_DETAILS:
        return _blank(value)
    return hidden_details(value) if isinstance(value, dict) else [_hidden_detail(key, each) for each in value]
