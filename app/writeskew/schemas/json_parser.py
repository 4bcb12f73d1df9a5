"""A strict JSON parser. orjson would round huge integers and accept duplicate keys."""

import json
from collections import Counter
from typing import Any

from writeskew.json_object import Json
from writeskew.schemas.validation_errors import Reason, format_json_value, make_validation_error


def parse_json(text: bytes | str) -> Any:
    """Parse `text`. Bytes may be UTF-8, with or without a BOM, or UTF-16."""
    try:
        return json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except json.JSONDecodeError as error:
        message = _describe_syntax_error(error)
    except UnicodeDecodeError as error:
        message = f"Byte {error.start + 1} is not {error.encoding.upper()}. Save it as UTF-8."
    except RecursionError:
        message = "The JSON is nested too deeply."
    except ValueError:
        message = "A number in the JSON has too many digits."
    raise make_validation_error(message, reason=Reason.MALFORMED_JSON)


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "There is no JSON: the input is empty. {} means the default scenario."
    rest_of_line = error.doc[error.pos :].partition("\n")[0]
    return (
        f"Not valid JSON at line {error.lineno}, column {error.colno}, "
        f"{f'before {format_json_value(rest_of_line)}' if rest_of_line else 'the end of the line'}"
        ": "
        f"{error.msg.removesuffix(' at')}. JSON has no comments, single quotes or trailing commas."
    )


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> Json:
    values = dict(pairs)
    if len(values) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        message = f"The key {format_json_value(key)} appears more than once in one object."
        raise make_validation_error(message, reason=Reason.MALFORMED_JSON)
    return values
