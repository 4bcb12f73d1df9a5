"""The pagination that every response with a trace shares."""

from math import ceil


def get_page_slice(page: int, page_size: int) -> slice:
    """Return the indexes, from 0, of the events on `page`, which counts from 1."""
    return slice((page - 1) * page_size, page * page_size)


def describe_page(page: int, page_size: int, total: int) -> dict[str, int]:
    """Return the JSON that describes `page` of a trace of `total` events."""
    page_count = ceil(total / page_size)
    return {"page": page, "page_size": page_size, "total": total, "total_pages": page_count}
