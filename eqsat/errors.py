"""The exceptions that every layer shares."""

import difflib
from collections.abc import Collection


class Error(Exception):
    """Something that the user can mend: bad input, a bad option or a faulty rule."""


class Declined(Error):
    """A rule or a builder does not apply here. The message is the reason."""


class Unsupported(Error):
    """A valid op that eqsat cannot evaluate, or cannot write in some dialect."""


def require(condition: object, reason: str) -> None:
    """Guard a rule: unless `condition` holds, decline with `reason`."""
    if not condition:
        raise Declined(reason)


def unknown(kind: str, name: object, known: Collection[str]) -> Error:
    """The error for a mistyped name, with a suggestion."""
    near = difflib.get_close_matches(str(name), known, n=1)
    choices = ", ".join(known) if len(known) < 10 else f"`eqsat {kind}s list`"
    hint = f"did you mean {near[0]!r}?" if near else f"see {choices}"
    return Error(f"there is no {kind} {name!r}; {hint}")
