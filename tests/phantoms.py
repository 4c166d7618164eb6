"""Signals and scans that are known in closed form, so that they owe nothing to our operators."""

import numpy as np


def random_discs(rng, radius, count=6):
    """Rows of (X, Y, radius, attenuation): one large disc, and small ones within it."""
    turns, reach = rng.uniform(0, 2 * np.pi, count), rng.uniform(0, 0.55 * radius, count)
    sizes, values = rng.uniform(0.08, 0.25, count) * radius, rng.uniform(0.2, 0.8, count) / radius
    inner = np.c_[reach * np.cos(turns), reach * np.sin(turns), sizes, values]
    return np.vstack([[*rng.uniform(-0.08, 0.08, 2) * radius, 0.85 * radius, 0.7 / radius], inner])


def disc_image(discs, side, voxel=1.0):
    fine = (np.arange(4 * side) - (4 * side - 1) / 2) * voxel / 4
    image = sum(value * (np.hypot(fine - x, -fine[:, None] - y) < radius) for x, y, radius, value in discs)
    return image.reshape(side, 4, side, 4).mean(axis=(1, 3))


def ball_integrals(balls, angles, across, up, source, detector):
    """(views, up, across) for rows of (X, Y, Z, radius, attenuation), by the geometry in docs/ct.md."""
    cos, sin = np.cos(angles)[:, None, None], np.sin(angles)[:, None, None]
    ray = np.stack(np.broadcast_arrays(across, detector + 0 * cos, up[:, None]))
    ray, total = ray / np.linalg.norm(ray, axis=0), 0
    for x, y, z, radius, value in balls:
        centre = np.stack(np.broadcast_arrays(x * cos + y * sin, source - x * sin + y * cos, z))
        miss = np.sum(centre**2, axis=0) - np.sum(centre * ray, axis=0) ** 2
        total = total + 2 * value * np.sqrt(np.maximum(radius**2 - miss, 0))
    return total


def disc_sinogram(discs, angles, columns, centre=None, source=1e6, detector=1e6, pitch=1.0):
    """Each column is the mean of four rays. By default the beam is parallel."""
    across = ((np.arange(4 * columns) - 1.5) / 4 - ((columns - 1) / 2 if centre is None else centre)) * pitch
    rays = ball_integrals(np.insert(discs, 2, 0, axis=1), angles, across, np.zeros(1), source, detector)
    return rays.reshape(len(angles), columns, 4).mean(axis=-1)


def exchange(rng, integrals, degrees, photons=20_000):
    """Data Exchange fields, from (views, rows, columns) of line integrals."""
    fields = np.zeros((5, *integrals.shape[1:]))
    means = {"data": photons * np.exp(-integrals), "data_white": np.zeros((40, 1, 1)) + fields[0] + photons}
    frames = {name: rng.poisson(mean) + 100 for name, mean in (means | {"data_dark": fields}).items()}
    return {name: each.astype("u2") for name, each in frames.items()} | {"theta": degrees}


def blobs(rng, *shape, count=8):
    """Ellipsoids within a larger one, with a peak of 1."""
    places = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"), axis=-1)
    x = 0.5 * (np.linalg.norm(places, axis=-1) < 0.85)
    for _ in range(count):
        scaled = (places - rng.uniform(-0.4, 0.4, len(shape))) / rng.uniform(0.12, 0.4, len(shape))
        x = x + rng.uniform(0.1, 0.4) * (np.linalg.norm(scaled, axis=-1) < 1)
    return x / x.max()


def coil_maps(shape, count=4):
    *_, down, across = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    loops = 1.3 * np.exp(2j * np.pi * (np.arange(count) + 0.3) / count)
    maps = np.array([np.exp(-(abs(across + 1j * down - loop) ** 2) / 2 + 0.5j * loop.real * down) for loop in loops])
    return maps / np.linalg.norm(maps, axis=0)


def kspace_of(images, axes=2):
    last = tuple(range(-axes, 0))
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(images, last), axes=last, norm="ortho"), last)


def lines(count, step, centre=12):
    return (np.arange(count) % step == 0) | (abs(np.arange(count) + 0.5 - count // 2) < centre / 2)
