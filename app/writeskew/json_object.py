"""The type of a JSON object, which requests, answers and stored files share."""

from typing import Any

Json = dict[str, Any]
