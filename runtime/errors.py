"""The error that a user can act on, as opposed to a bug."""


class InputError(Exception):
    """Bad input or usage. The message is one line that names the file and the cause."""
