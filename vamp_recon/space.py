"""Where a signal lives: its shape, what each axis stands for, and the distance between samples."""

from dataclasses import dataclass
from math import inf, prod

from vamp_recon.arrays import Shape
from vamp_recon.errors import InputError

AXES = ("t", "z", "y", "x", "c")  # time, the three of space, and colour
_MOST_GUESSED_COLOURS = 4


@dataclass(frozen=True)
class Space:
    """`axes` names each axis from t, z, y, x and c (colour). `spacing` is the step along each, if it is known."""

    shape: Shape
    axes: tuple[str, ...]
    spacing: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        shape, axes, spacing = self.shape, self.axes, self.spacing
        if not 1 <= len(shape) <= 3 or min(shape) < 1:
            raise InputError(f"/operator/shape is {shape}; give 1 to 3 positive lengths")
        if len(set(axes) & set(AXES)) != len(axes) or len(axes) != len(shape) or tuple(axes) == ("c",):
            raise InputError(
                f"/operator/axes is {','.join(axes)!r}, but a signal of shape {shape} needs {len(shape)} different "
                f"name(s) from {', '.join(AXES)}, such as {','.join(AXES[1:4][-len(shape) :])}"
            )
        if spacing is not None and (len(spacing) != len(shape) or not all(0 < step < inf for step in spacing)):
            raise InputError(f"/operator/spacing is {spacing}, but needs a positive step for each of {','.join(axes)}")

    @classmethod
    def of(cls, shape: "Shape | Space") -> "Space":
        """The one place where axes are guessed: of three, a last or first that is at most 4 long holds colours."""
        if isinstance(shape, Space):
            return shape
        shape, axes = tuple(shape), AXES[1:4][-len(shape) :]
        if len(shape) == 3 and shape[2] <= _MOST_GUESSED_COLOURS:
            axes = ("y", "x", "c")
        elif len(shape) == 3 and shape[0] <= _MOST_GUESSED_COLOURS:
            axes = ("c", "y", "x")
        return cls(shape, axes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def colour_axis(self) -> int | None:
        return self.axes.index("c") if "c" in self.axes else None

    @property
    def grid_axes(self) -> tuple[int, ...]:
        """Those along which neighbours are alike: all but colour."""
        return tuple(axis for axis, name in enumerate(self.axes) if name != "c")

    @property
    def closeness(self) -> tuple[float, ...]:
        """For each grid axis, the finest spacing in space over its own. Time has another unit, and counts as 1."""
        steps = dict(zip(self.axes, self.spacing or (1.0,) * len(self.axes), strict=True))
        finest = min((step for name, step in steps.items() if name in "zyx"), default=1.0)
        return tuple(1.0 if name == "t" else finest / step for name, step in steps.items() if name != "c")

    @property
    def is_image(self) -> bool:
        return len(self.grid_axes) > 1 and sum(length > 1 for length in self.shape) > 1

    @property
    def stack_axis(self) -> int:
        """The axis along which a 3-D signal is a stack of planes: time, or else the shortest."""
        return self.axes.index("t") if "t" in self.axes else self.shape.index(min(self.shape))

    def holding(self, size: int) -> "Space":
        """This space, once it is known to have as many values as an operator takes."""
        if self.size != size:
            raise InputError(f"/operator/shape {self.shape} holds {self.size} values, but the operator takes {size}")
        return self
