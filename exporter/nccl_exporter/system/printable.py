"""Escapes control characters, so that untrusted text cannot act on a terminal or a log."""


def printable(text: str, keep: str = "") -> str:
    """Spells out control and invisible characters, as in `\\x1b`, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
