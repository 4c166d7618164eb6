"""Slips in a CT scan's angles that people make."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vamp_recon.operators.misaligned import scanner_of
from vamp_recon.recon.scan import Scan

CAUSES = "the angles' range, unit, direction and order, the axis's place, and whether the sample moved"


def slips(scan: Scan) -> Iterator[tuple[str, Scan]]:
    scanner = scanner_of(scan.operator)
    angles, first = scanner.angles, scanner.angles[0]
    as_text = np.argsort(np.arange(len(angles)).astype(str)), np.argsort(np.arange(1, len(angles) + 1).astype(str))
    others = [
        ("the scan turns twice as far as its angles say, such as 0:360 for 0:180", first + 2 * (angles - first)),
        ("the scan turns half as far as its angles say", first + (angles - first) / 2),
        *(("the views were sorted as text, with 10 before 2", angles[order]) for order in as_text),
        ("its angles are radians, and not degrees", np.rad2deg(angles))
        if np.ptp(angles) < 1
        else ("its angles are degrees, and not radians", np.deg2rad(angles)),
    ]
    if scanner.source_distance < np.inf:  # in a parallel beam that only mirrors the image
        others.append(("the scan turns the other way", -angles))
    for cause, each in others:
        yield cause, replace(scan, operator=scanner.at_angles(each))
