"""Prevents the password in a connection URL from appearing in error messages."""

PASSWORD_ESCAPE_ADVICE = "In a password, write '@' as %40, '/' as %2F and ',' as %2C."


def is_ambiguous_url(url: str) -> bool:
    """Return whether part of an unescaped password would be parsed as the host or path, which errors display."""
    authority, _, path = url.partition("://")[2].partition("/")
    return authority.count("@") > 1 or "@" in path.partition("?")[0]
