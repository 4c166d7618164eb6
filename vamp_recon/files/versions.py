"""The format version that every file of ours carries."""

from vamp_recon.errors import InputError


def check_version(stored: object, newest: int) -> float:
    """Refuse a version that this release cannot read. One that was saved as text counts as its number."""
    try:
        version = float(str(stored))
    except ValueError:
        raise InputError(f"format_version is {stored!r}, but must be a number such as {newest}") from None
    if not version <= newest:
        raise InputError(f"format_version is {version:g}, from a later vamp-recon; upgrade to read it")
    return version
