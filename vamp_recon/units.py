"""Units of length, as files spell them."""

import unicodedata

_SPELLINGS = {
    1.0: "m meter metre",
    1e-2: "cm centimeter centimetre",
    1e-3: "mm millimeter millimetre",
    1e-6: r"um μm \u00b5m micron micrometer micrometre",  # ImageJ writes µ as an escape
    1e-9: "nm nanometer nanometre",
    1e-10: r"å \u00c5 angstrom",
    0.0254: "in inch inche",
}
_METRES = {name: size for size, names in _SPELLINGS.items() for name in names.split()}


def length_in(wanted: str, unit: str | None) -> float | None:
    """How many of the `wanted` unit make one `unit`; None if that is no length that we know."""
    size = _METRES.get(unicodedata.normalize("NFKC", unit or "").strip().lower().removesuffix("s"))
    return size and float(f"{size / _METRES[wanted]:.12g}")
