"""The exceptions that every layer shares."""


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
