"""A table of a model's estimates."""

from typing import Any


class Summary:
    """The estimates, their standard errors and the criteria."""


def summarise(model: Any, found: dict[str, Any], notes: list[str], level: float) -> Summary:
    return Summary()
