"""The failures that users are told about. Anything else that is raised is a bug."""


class InputError(ValueError):
    """Bad usage or input. The message names the field and the mend."""


class OutputError(OSError):
    """A file could not be written. Whatever stood at its name is untouched."""
