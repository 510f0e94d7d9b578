"""Text from users' files, made safe to show."""

import re

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with control codes, and the bytes of a file name that is not UTF-8, spelt out as escapes."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1].replace("\\udc", "\\x"), text)
