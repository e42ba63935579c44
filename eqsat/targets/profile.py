"""Profiles: for each target, the seconds that a unit of work takes on some CPU."""

from __future__ import annotations

import contextlib
import importlib.resources
import json
import math
import os
import platform
import re
from pathlib import Path
from typing import Any

import platformdirs

from eqsat import files
from eqsat.errors import Error, unknown

VERSION = 1
#: For a CPU that has no profile: rates under which no form wins by a narrow margin.
CAUTIOUS = "cautious"
Rates = dict[str, float]


def cache_folder() -> Path:
    return Path(os.environ.get("EQSAT_CACHE") or platformdirs.user_cache_dir("eqsat"))


def _cpu_facts() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    text = info.read_text().partition("\n\n")[0] if info.exists() else ""
    return dict(re.findall(r"^(.*?)\s*: (.*)$", text, re.MULTILINE))


def host_family() -> str:
    """Such as `amd-26-avx512`: the vendor, its family number, and the widest vectors."""
    facts = _cpu_facts()
    if "cpu family" not in facts:
        return platform.machine().lower()
    vendor = re.sub(r"authentic|genuine|\W", "", facts.get("vendor_id", "").lower())
    vectors = "avx512" if "avx512f" in facts.get("flags", "") else "avx2"
    # Intel has kept one family number for decades.
    model = f".{facts.get('model')}" * (vendor == "intel")
    return f"{vendor}-{facts['cpu family']}{model}-{vectors}"


def host_name() -> str:
    return f"{_cpu_facts().get('model name') or platform.processor()} ({host_family()})"


def host_features() -> str:
    """The instructions that code compiled for this CPU may use."""
    facts = _cpu_facts()
    return facts.get("flags") or facts.get("Features", "")


def own_profile() -> Path:
    """Where `eqsat calibrate` keeps what it fits."""
    return cache_folder() / f"{host_family()}.json"


def _shipped() -> dict[str, Any]:
    folder = importlib.resources.files("eqsat.targets") / "profiles"
    return {file.name.removesuffix(".json"): file for file in folder.iterdir()}


def read(path: files.PathLike) -> dict[str, Rates]:
    try:
        data = json.loads(files.read(path))
        if data["version"] > VERSION:
            raise Error(f"{path}: a newer eqsat wrote this profile")
        found = {
            t: {k: float(v) for k, v in rates.items()}
            for t, rates in data["rates"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Error(
            f"{path}: this is no profile; `eqsat calibrate` writes one"
        ) from None
    if not all(0 <= v < math.inf for rates in found.values() for v in rates.values()):
        raise Error(f"{path}: a rate is negative or not finite")
    return found


def write(path: files.PathLike, rates: dict[str, Rates]) -> None:
    data = {"version": VERSION, "cpu": host_name(), "rates": rates}
    files.write_text(path, json.dumps(data, indent=1) + "\n")


def _own() -> dict[str, Rates]:
    return read(own_profile()) if own_profile().exists() else {}


def of_this_cpu(target: str) -> Rates:
    """The rates that were measured on this machine, or on one of its family."""
    shipped = _shipped().get(host_family())
    return (read(shipped).get(target, {}) if shipped else {}) | _own().get(target, {})


def add_to_own(target: str, rates: Rates) -> None:
    with contextlib.suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        own = _own()
        write(own_profile(), own | {target: own.get(target, {}) | rates})


def rates_for(target: str, profile: files.PathLike | None = None) -> Rates:
    """From a named profile or a file; by default the user's own, or the nearest shipped one."""
    shipped = _shipped()
    if profile is None:
        family = host_family()
        sources = [
            shipped.get(family) or shipped.get(family.rpartition("-")[2]),
            own_profile() if own_profile().exists() else None,
        ]
    elif str(profile) in shipped or str(profile).endswith(".json"):
        sources = [shipped.get(str(profile), profile)]
    else:
        raise unknown("profile", profile, sorted(shipped))
    rates: Rates = {}
    for source in filter(None, [shipped[CAUTIOUS], *sources]):
        rates |= read(source).get(target, {})
    return rates
