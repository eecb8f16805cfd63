"""Converts between plain Python values and any message, by its descriptor.

An enum is the lower-case name of its value without the prefix: METHOD_OLS is "ols".
"""

import datetime
import functools
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message

from tallfit.errors import InvalidArgument, suggestion

SIZE_FIELDS = {"memory_budget"}  # these also take text such as "2GB"
SHARE_FIELDS = {"validation", "test"}  # these hold a filter, or a number as text

# What other libraries call things, and keywords that the client takes beside a message's fields.
_OPTIONS = {"alpha": "penalty", "lambda": "penalty", "cv": "folds", "sample_weight": "weights"}
_FAMILIES = {"logistic": "binomial", "logit": "binomial", "poisson": "poisson"}
_JOBS = ["progress", "request_id"]
_BESIDE = {"FitSpec": ["name", *_JOBS], "EvaluationSpec": _JOBS, "ScoreSpec": _JOBS}

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)
_TIMESTAMP = "google.protobuf.Timestamp"
_FLOATS = (FieldDescriptor.CPPTYPE_DOUBLE, FieldDescriptor.CPPTYPE_FLOAT)


def build[M: Message](kind: type[M], values: Mapping[str, Any]) -> M:
    """Make a message. None leaves a field unset, and one value will do for a repeated field."""
    return kind(**_arguments(kind.DESCRIPTOR, values))


def to_dict(message: Message) -> dict[str, Any]:
    """Return the fields that are set."""
    values = {}
    for field, value in message.ListFields():
        if entry := map_value(field):
            value = {key: _read(entry, item) for key, item in value.items()}
        elif field.is_repeated:
            value = [_read(field, item) for item in value]
        else:
            value = _read(field, value)
        if value is not None:
            values[field.name] = value
    return values


def check_count(name: str, value: Any) -> None:
    """For an option that the client applies itself."""
    if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= 0):
        raise _bad(name, "a count or None", value)


@functools.cache
def enum_names(enum: EnumDescriptor) -> dict[str, int]:
    unspecified, *values = enum.values
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix).lower(): value.number for value in values}


def map_value(field: Any) -> Any:
    """Return the descriptor of a map's values, or None if the field is no map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def _read(field: Any, value: Any) -> Any:
    if field.enum_type:  # a number that we do not know stays a number, for the reader to refuse
        names = {number: name for name, number in enum_names(field.enum_type).items()}
        return names.get(value, value or None)
    if field.message_type:
        is_time = field.message_type.full_name == _TIMESTAMP
        return value.ToDatetime(datetime.UTC) if is_time else to_dict(value)
    return value


def _arguments(descriptor: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in values.items():
        field = descriptor.fields_by_name.get(name)
        if field is None:
            hint = _option_hint(name, descriptor)
            raise InvalidArgument(f"There is no option {name!r}.{hint}", "UNKNOWN_OPTION", name)
        if value is None:
            continue
        if entry := map_value(field):
            if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
                raise _bad(name, "a dict with text keys", value)
            arguments[name] = {key: _write(entry, item, name) for key, item in value.items()}
        elif field.is_repeated:
            many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
            arguments[name] = [_write(field, item, name) for item in (value if many else [value])]
        else:
            arguments[name] = _write(field, value, name)
    return arguments


def _option_hint(name: str, descriptor: Any) -> str:
    beside = [other for other in _BESIDE.get(descriptor.name, []) if other != name]
    return suggestion(_OPTIONS.get(name, name), [*descriptor.fields_by_name, *beside])


def _write(field: Any, value: Any, name: str) -> Any:
    if field.enum_type:
        names = enum_names(field.enum_type)
        value = str(value).lower() if isinstance(value, bool) else value
        if not isinstance(value, str) or value not in names:
            hint = suggestion(str(value), names)
            if name in ("method", "family") and (family := _FAMILIES.get(str(value).lower())):
                hint = f" Did you mean family={family!r}?"
            raise _bad(name, f"one of {', '.join(names)}", value, hint)
        return names[value]
    if field.message_type:
        if field.message_type.full_name == _TIMESTAMP:  # from seconds since 1970
            return datetime.datetime.fromtimestamp(value, datetime.UTC)
        if not isinstance(value, Mapping):
            raise _bad(name, "a dict", value)
        return _arguments(field.message_type, value)
    if field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = str(value) if name in SHARE_FIELDS and isinstance(value, numbers.Real) else value
        if not isinstance(value, str) or not _is_unicode(value):
            raise _bad(name, "text", value)
        return value
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        if isinstance(value, Iterable) or value not in (True, False):
            raise _bad(name, "True or False", value)
        return bool(value)
    if name in SIZE_FIELDS and isinstance(value, str):
        value = _size(name, value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _bad(name, "a number", value)
    if field.cpp_type not in _FLOATS:
        return _integer(field, value, name)
    try:
        return float(value)
    except OverflowError:
        raise InvalidArgument(f"{name} is too large for a float.", "BAD_OPTION", name) from None


def _integer(field: Any, value: Any, name: str) -> int:
    bits = 32 if field.cpp_type == FieldDescriptor.CPPTYPE_INT32 else 64
    if not abs(value) < 2 ** (bits - 1) or value != int(value):
        raise _bad(name, f"a whole number that fits in {bits} bits", value)
    return int(value)


def _size(name: str, text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip())):
        raise _bad(name, "a size, such as '2GB' or '512MiB'", text)
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def _is_unicode(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)  # as in a file name that is not UTF-8


def _bad(name: str, wanted: str, value: Any, hint: str = "") -> InvalidArgument:
    return InvalidArgument(f"{name} must be {wanted}, not {value!r}.{hint}", "BAD_OPTION", name)
