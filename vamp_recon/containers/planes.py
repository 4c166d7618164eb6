"""What a file of pictures holds, whatever its format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vamp_recon.arrays import Array, Shape

UNNAMED = ""  # an axis that the file says nothing of


@dataclass(frozen=True)
class Planes:
    readers: Sequence[Callable[[], Array]]  # one for each plane, with the last of `axes` fastest
    lengths: Shape  # of the axes before a plane's two
    axes: tuple[str, ...]  # their names: item (such as a stage position), t, c or z
    paths: list[Path]  # of all the files that it draws on
    microns: Mapping[str, float] = field(default_factory=dict)  # the steps along z, y and x that are stated
    labels: tuple[str, ...] = ()  # free text in the header
    decode: Callable[[Array], Array] = lambda stored: stored
    is_flipped: bool = False  # it is stored so, and read upright
