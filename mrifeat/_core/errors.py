"""The error raised for anything that the caller can put right."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    """Raise an `InputError` unless a condition holds.

    Args:
        condition: anything with a truth value.
        message: one line that says what came and what to do.
    """
    if not condition:
        raise InputError(message)
