"""What tells one state of eqsat from another, for what it keeps on disk."""

from __future__ import annotations

import functools
import hashlib
import os
from pathlib import Path


@functools.cache
def own_code() -> str:
    """Two checkouts may share a version, and not their rules or costs."""
    root, digest = Path(__file__).parent, hashlib.sha256()
    for folder, _, names in sorted(os.walk(root, followlinks=True)):
        for name in sorted(n for n in names if n.endswith((".py", ".json"))):
            digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()
