"""Tell a source's format, and write its problem file."""

from pathlib import Path

from vamp_recon import memory
from vamp_recon.errors import InputError
from vamp_recon.files.importers import arrays, bart, fastmri, ismrmrd, tomography
from vamp_recon.files.importers.request import Fields, Request, is_cfl, split_name
from vamp_recon.files.output import check_target
from vamp_recon.files.problem_file import ProblemFile, ReadOptions
from vamp_recon.files.problem_writer import write_problem
from vamp_recon.files.source import blaming


def _read(request: Request) -> Fields:
    path, variable = split_name(request.source)
    if is_cfl(path):
        return bart.read_bart(path, request)
    if path.suffix.lower() in (".tif", ".tiff"):
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            # ImageJ keeps a large stack behind one page, and other programs write a series for each slice.
            memory.require("the sinogram", 2 * sum(series.nbytes for series in tiff.series))
            stack = tiff.asarray() if len(tiff.series) == 1 else tiff.asarray(key=slice(None))
        return tomography.read_sinogram(stack, request)
    root = request.open(path).root
    names = {name.lower() for name in root.names()}
    if "matrix" in request.arrays or (root.get("A") is not None and (variable or "y" in names)):
        return arrays.read_matrix(request)
    if (scan := root.group("exchange")) is not None:
        return tomography.read_data_exchange(scan, request)
    if fastmri.is_fastmri(root):
        return fastmri.read_fastmri(root, request)
    if "kspace" in names or request.arrays.keys() & {"maps", "mask", "coords"}:
        return arrays.read_kspace(root, request)
    if (dataset := root.group(variable or "dataset")) is not None and "xml" in dataset.names():
        return ismrmrd.read_ismrmrd(dataset, request)
    if entries := [
        each for each in tomography.nxtomo_entries(root) if not variable or each.name.strip("/") == variable.strip("/")
    ]:
        if len(entries) > 1:
            choices = ", ".join(each.name for each in entries)
            raise InputError(f"holds several scans; write {path.name}:ENTRY with one of {choices}")
        return tomography.read_nxtomo(entries[0], request)
    if "angles" in request.arrays:
        return tomography.read_sinogram(request.array(request.source, "sinogram")[0].numbers(), request)
    if names >= {"y", "operator"}:
        raise InputError("is a problem file already; pass it to `vamp-recon run`")
    raise InputError(
        f"is not Data Exchange, NXtomo, ISMRMRD or fastMRI (it holds {', '.join(root.names()[:20])}); "
        "for plain arrays, say what measured them with --matrix, --angles, --maps, --mask or --coords"
    )


def import_problem(request: Request, output: Path, force: bool) -> None:
    named = [split_name(text)[0] for text in (request.source, *request.arrays.values())]
    inputs = named + [path.with_suffix(suffix) for path in named if is_cfl(path) for suffix in (".cfl", ".hdr")]
    check_target(output, force, inputs)

    def check(written: Path) -> None:
        try:
            with ProblemFile(written, ReadOptions(max_memory=1)) as file:
                file.problem(file.items // 2)
                file.truth(file.items // 2)
        except InputError as error:
            raise InputError(f"as a problem, {str(error).removeprefix(f'{written}: ')}") from error

    with request.files, blaming(named[0]):
        fields, truth = _read(request), request.optional("truth")
        given = {
            "noise_var": request.noise_var,
            "nonnegative": request.nonnegative,
            "x_true": truth and truth.numbers(),
        }
        check_target(output, force, [path for source in request.opened for path in source.paths])
        write_problem(
            output, fields | {name: value for name, value in given.items() if value is not None}, force, check
        )
