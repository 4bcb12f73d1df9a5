"""Return values are read without running any code of the application."""

from dataclasses import dataclass
from enum import Enum
from http import HTTPStatus
from types import SimpleNamespace

import pytest

from writeskew.explore.equivalence.return_values import ReturnValueConverter


def convert_value(value):
    return ReturnValueConverter().convert(("value",), value)


def raise_error(*_):
    raise AssertionError("This could have sent a query.")


HOOKS = dict.fromkeys(
    ["__getattribute__", "__repr__", "__str__", "__eq__", "__iter__", "__len__", "items"],
    raise_error,
)


@dataclass(slots=True)
class Receipt:
    amount: int


class Color(Enum):
    RED = 1


@pytest.mark.parametrize(
    ("base", "text"), [(object, "Lazy{}"), (list, "[]"), (dict, "{}"), (str, "''"), (int, "0")]
)
def test_no_method_of_the_value_is_called(base, text):
    assert convert_value(type("Lazy", (base,), HOOKS)()).text == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Receipt(5), "Receipt{amount: 5}"),
        (Color.RED, "'RED'"),
        (HTTPStatus.CONFLICT, "409"),
        (SimpleNamespace(status_code=201, elapsed=0.3), "201"),
        ({"a": (None, True)}, "{'a': [None, True]}"),
    ],
)
def test_stored_data_is_read(value, text):
    assert convert_value(value).text == text


def test_cycle_is_cut():
    value = [1]
    value.append(value)
    assert convert_value(value).text == "[1, ...]"


def test_object_without_data_is_recorded():
    converter = ReturnValueConverter()
    converter.convert(("value",), iter([1]))
    assert converter.opaque_types == {"list_iterator"}
