"""Solve the yardstick's problems, and record how each went."""

import time
import zlib
from dataclasses import dataclass, field

import numpy as np

import vamp_recon as vr
from benchmarks.yardstick.problems import Case, Family


@dataclass(frozen=True)
class Record:
    family: str
    seed: int
    title: str
    status: str
    prior: str
    error_db: float
    estimated_db: float | None  # None where the error is no NMSE
    seconds: float
    candidates: dict[str, float] = field(default_factory=dict)  # the error when each prior is named by hand


def _named_error(case: Case, prior: str) -> float:
    result = vr.reconstruct(case.problem, vr.Settings(denoisers=(prior,)), threads=1)
    return case.error_db(result.x)


def measure(name: str, family: Family, seed: int, with_candidates: bool) -> Record:
    case = family(np.random.default_rng([seed, zlib.crc32(name.encode())]))
    clock = time.process_time()
    result = vr.reconstruct(case.problem, threads=1)
    seconds = time.process_time() - clock
    priors = dict.fromkeys(result.candidates["prior"].tolist() if with_candidates else ())
    return Record(
        name,
        seed,
        case.title,
        result.status,
        str(result.log["denoiser"][-1]) if len(result.log["denoiser"]) else "",
        case.error_db(result.x),
        result.estimated_nmse_db if case.is_nmse else None,
        seconds,
        {prior: _named_error(case, prior) for prior in priors},
    )
