"""Reports: a result gives the JSON data, and the page is drawn from that alone."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from eqsat import files
from eqsat.errors import Error
from eqsat.report.data import VERSION, function, joined, number
from eqsat.report.measured import Measured, duration
from eqsat.report.page import page, summary

__all__ = [
    "VERSION",
    "Measured",
    "check_name",
    "duration",
    "function",
    "joined",
    "number",
    "save",
    "summary",
]


def check_name(path: files.PathLike) -> None:
    if Path(path).suffix not in (".html", ".json"):
        raise Error(f"{path}: a report's name ends in .html or .json")


def save(data: dict[str, Any], path: files.PathLike) -> None:
    check_name(path)
    is_json = Path(path).suffix == ".json"
    files.write_text(
        path, json.dumps(data, indent=1, allow_nan=False) if is_json else page(data)
    )
