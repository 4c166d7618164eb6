"""Open HDF5 files without trusting them: follow links with care, and refuse data that is not really there."""

import os
from math import prod
from pathlib import Path
from typing import Any

import h5py

from vamp_recon.errors import InputError

_DEEPEST_LINK = 16
_FIRST_PLUGIN_FILTER = 256  # lower numbers are HDF5's own


def _is_unlimited(space: Any) -> bool:
    is_regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return bool(is_regular and any(h5py.h5s.UNLIMITED in each for each in space.get_regular_hyperslab()[2:]))


class Hdf5Reader:
    """Keeps the files that one input reaches. Links may leave its folder only with `follow_links`."""

    def __init__(self, path: Path, follow_links: bool = False) -> None:
        self._folders = {path.resolve().parent, path.parent.resolve()}
        self._follow_links = follow_links
        self._open: dict[Path, h5py.File] = {}
        self.paths: list[Path] = []
        self.root = self._file(path)

    def close(self) -> None:
        for file in self._open.values():
            file.close()

    def _file(self, path: Path) -> h5py.File:
        if path not in self._open:
            # Locks fail on many cluster file systems, and nothing here writes to a file that has its final name.
            self._open[path] = h5py.File(path, "r", locking=False)
            self.paths.append(path)
        return self._open[path]

    def _linked(self, holder: Any, target: str, name: str, searches: bool = True) -> Path:
        """The file that HDF5 opens: an absolute name as it is, or else its last part, as a relative one is sought."""
        opened, given = Path(holder.file.filename).absolute(), Path(target)
        sought = given.name if given.is_absolute() else given
        places = [opened.parent / given, opened.parent / sought, Path.cwd() / sought, opened.resolve().parent / sought]
        path = next((each for each in places if searches and each.is_file()), places[0])
        if not (self._follow_links or any(path.resolve().is_relative_to(folder) for folder in self._folders)):
            raise InputError(f"{name} draws on {target}, outside the input's folder; pass --follow-links to allow that")
        if not path.is_file():
            raise InputError(f"{name} draws on {target}, which is missing")
        return path

    def member(self, group: Any, path: str, name: str, depth: int = 0) -> Any:
        """The object at `path`, a link at a time, since HDF5 would follow any link anywhere."""
        if depth > _DEEPEST_LINK:
            raise InputError(f"{name} is a link that leads round in a circle")
        node = group.file if path.startswith("/") else group
        for part in (part for part in path.split("/") if part not in ("", ".")):
            link = node.get(part, getlink=True) if isinstance(node, h5py.Group) else None
            if link is None:
                raise InputError(f"{name} links to {path} in {Path(node.file.filename).name}, which is missing")
            if isinstance(link, h5py.ExternalLink):
                node = self.member(self._file(self._linked(node, link.filename, name)), link.path, name, depth + 1)
            elif isinstance(link, h5py.SoftLink):
                node = self.member(node, link.path, name, depth + 1)
            else:
                node = node[part]
        return node

    def checked(self, dataset: Any, name: str, depth: int = 0) -> Any:
        """The dataset, once all of its values are known to be stored. HDF5 reads what is missing as zeros."""
        if not isinstance(dataset, h5py.Dataset):
            raise InputError(f"{name} is not a dataset")
        if (not dataset.shape and dataset.shape != ()) or 0 in dataset.shape:
            return dataset
        if dataset.is_virtual:
            self._check_virtual(dataset, name, depth)
        elif dataset.external:
            return self._with_raw_files(dataset, name)
        elif dataset.chunks:
            chunks = prod(-(-length // side) for length, side in zip(dataset.shape, dataset.chunks, strict=True))
            if dataset.id.get_num_chunks() < chunks:
                written = f"{dataset.id.get_num_chunks()} of its {chunks} chunks"
                raise InputError(f"{name} declares shape {dataset.shape}, but only {written} were written")
            options = dataset.id.get_create_plist()
            if any(options.get_filter(at)[0] >= _FIRST_PLUGIN_FILTER for at in range(options.get_nfilters())):
                import hdf5plugin  # noqa: F401  (importing it registers zstd, blosc and the rest)
        elif dataset.id.get_storage_size() == 0:
            raise InputError(f"{name} declares shape {dataset.shape}, but was never written")
        return dataset

    def _check_virtual(self, dataset: Any, name: str, depth: int) -> None:
        covered = 0
        for source in dataset.virtual_sources():
            if _is_unlimited(source.vspace):  # it grows with its sources, and one whose name has %b is a run of them
                is_run = "%b" in source.file_name + source.dset_name
                _, stride, count, _ = source.vspace.get_regular_hyperslab()
                axis = count.index(max(count))
                for block in range(-(-dataset.shape[axis] // stride[axis]) if is_run else 1):
                    names = (
                        each.replace("%b", str(block)).replace("%%", "%")
                        for each in (source.file_name, source.dset_name)
                    )
                    covered += self._source(dataset, *names, name=name, depth=depth).size
                continue
            part = self._source(dataset, source.file_name, source.dset_name, name=name, depth=depth)
            points = source.vspace.get_select_npoints()
            whole = source.src_space.get_select_type() == h5py.h5s.SEL_ALL
            corner = () if whole else source.src_space.get_select_bounds()[1]
            if part.size < points or any(at >= length for at, length in zip(corner, part.shape, strict=False)):
                raise InputError(f"{name} draws on more of {source.file_name} than that holds")
            covered += points
        if covered < prod(dataset.shape):
            raise InputError(f"{name} is virtual, and its sources give only {covered} of {prod(dataset.shape)} values")

    def _source(self, dataset: Any, *names: str, name: str, depth: int) -> Any:
        file_name, path = names
        file = dataset.file if file_name == "." else self._file(self._linked(dataset, file_name, name))
        return self.checked(self.member(file, path, name, depth + 1), f"{name}'s source {file_name}:{path}", depth + 1)

    def _with_raw_files(self, dataset: Any, name: str) -> Any:
        left = prod(dataset.shape) * dataset.dtype.itemsize
        for target, offset, size in dataset.external:
            path, used = self._linked(dataset, target, name, searches=False), min(size, left)
            if path.stat().st_size < offset + used:
                raise InputError(f"{name} is stored in {target}, which is cut short")
            self.paths.append(path)
            left -= used
        # By default HDF5 would look for them in the working directory.
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_efile_prefix(os.fsencode(Path(dataset.file.filename).absolute().parent))
        file, path_in_file = dataset.file, dataset.name.encode()
        dataset.id.close()
        return h5py.Dataset(h5py.h5d.open(file.id, path_in_file, dapl=access))
