"""The rates of the kernels' work. Those that this CPU's profile lacks are measured."""

from __future__ import annotations

import contextlib

from eqsat.errors import Error
from eqsat.files import PathLike
from eqsat.ir.exclusive import exclusive
from eqsat.targets import profile as profiles
from eqsat.targets.cpu import probes
from eqsat.targets.iree.backend import BACKEND
from eqsat.targets.profile import Rates

#: What profiles call the kernels, and so does a note that they were left out.
KEY = "iree-dispatches"
#: Each instruction's time over the plain one's, for a CPU where that cannot be measured.
_SHARES = {"paired": 1.1, "int16": 0.6, "bf16": 0.6, "int8": 0.42, "int7": 0.38}
#: For a process that cannot keep them in the user's profile.
_measured: Rates = {}


@exclusive()
def completed(rates: Rates, profile: PathLike | None) -> Rates:
    plain = rates["tile multiply"]
    rates = {f"{name} multiply": plain * x for name, x in _SHARES.items()} | rates
    if profile is not None:
        return rates
    lacking = [unit for unit in probes.units() if unit not in profiles.of_this_cpu(KEY)]
    with contextlib.suppress(Error):  # with no IREE, the estimates are only for reading
        if new := [unit for unit in lacking if unit not in _measured]:
            BACKEND.versions()
            _measured.update(probes.measured(new, rates | _measured))
        if lacking:
            rates |= (found := {unit: _measured[unit] for unit in lacking})
            profiles.add_to_own(KEY, found)
    return rates
