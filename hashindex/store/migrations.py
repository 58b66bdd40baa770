"""Reads the manifest of an older format version as one of the newest. Nothing is written."""

from typing import Any


def migrate(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields under today's names. `format_version` stays as it is on disk."""
    if fields["format_version"] == 1:
        for segment in fields["segments"]:
            segment["first_source_row"] = segment.pop("first_serial")
    return fields
