"""PyTorch models in: traced by `torch.export`, and read op by op into a `Graph`.

Importing a file of this folder imports PyTorch. Call `require_torch` first.
"""

import importlib.util

from eqsat.errors import Error


class Mismatch(Error):
    """A tensor's shape or type is not one that the graph was traced for."""


def require_torch(caller: str) -> None:
    if not importlib.util.find_spec("torch"):
        raise Error(f"{caller} needs the `torch` extra: pip install 'eqsat[torch]'")
