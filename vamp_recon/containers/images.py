"""Read a picture, to measure or to train on."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.source import blaming, open_source
from vamp_recon.errors import InputError


def read_image(path: Path | None, colour: bool = False) -> Array:
    """Integer pictures are scaled to 0 to 1; floats and .npy arrays stay as they are. None gives PyWavelets' camera."""
    if path is None:
        import pywt.data

        return np.asarray(pywt.data.camera() / 255)
    with blaming(path):
        if path.suffix.lower() == ".npy":
            return open_source(path).root.field(path.stem).finite()
        try:
            with Image.open(path) as opened:
                image = ImageOps.exif_transpose(opened)
        except Image.DecompressionBombError as error:
            raise InputError(str(error)) from error
        if image.mode.startswith(("I", "F")):
            return np.asarray(image, float) / (1 if image.mode == "F" else 65535)
        return np.asarray(image.convert("RGB" if colour else "L")) / 255


def resized(image: Array, shape: Shape) -> Array:
    """Bicubic, along the first two axes."""
    if image.shape[:2] == shape[:2]:
        return image
    if image.ndim < 2 or len(shape) != 2:
        raise InputError(f"an array of shape {image.shape} cannot be resized to {shape}; give rows and columns")
    if image.ndim == 3:
        return np.stack([resized(plane, shape) for plane in np.moveaxis(image, 2, 0)], axis=2)
    if np.iscomplexobj(image):
        return resized(image.real, shape) + 1j * resized(image.imag, shape)
    picture = Image.fromarray(image.astype(np.float32)).resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
    return np.asarray(picture, float)


def read_training_signal(path: Path, shape: Shape) -> Array:
    """A picture brought to a problem's signal shape."""
    colours_last = len(shape) == 3 and shape[2] == 3
    signal = read_image(path, colour=colours_last)
    if signal.shape != shape and (len(shape) == 2 or colours_last):
        signal = resized(signal, shape[:2])
    if signal.shape != shape:
        raise InputError(f"{path}: has shape {signal.shape}; for this problem give a .npy array of shape {shape}")
    if not signal.var() > 0:
        raise InputError(f"{path}: is constant, so there is nothing to train on")
    return signal
