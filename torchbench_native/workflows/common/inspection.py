"""Inspects a model file's contents and checks its integrity. None of this is timed."""

import functools
import hashlib
import os
import re
import zipfile
from collections import Counter

from torchbench_native.errors import UsageError
from torchbench_native.models.files import COPY_AGAIN, ModelFile, members
from torchbench_native.results.contents import ModelFacts
from torchbench_native.results.workloads import LOAD
from torchbench_native.spec import ModelSpec
from torchbench_native.system import available_bytes
from torchbench_native.text import size

_CHUNK = 1 << 20
_PARTS = (
    ("debug", r".*debug.*"),
    ("example inputs", r"traced_inputs.*|data/sample_inputs/.*"),
    ("compiled code with weights", r"data/aotinductor/.*\.so"),
    ("weights", r"(data|constants)/\d+(\.storage)?|data/(weights|constants)/.*|.*\.blob"),
    ("code", r"code/.*|bytecode\.pkl|models/.*|data/aotinductor/.*"),
    ("structure", r".*"),
)


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        while chunk := stream.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def _composition(archive: zipfile.ZipFile) -> dict[str, int]:
    """Returns the stored (compressed) bytes of each part of an archive."""
    parts: Counter[str] = Counter()
    for name, entry in members(archive).items():
        part = next(part for part, pattern in _PARTS if re.fullmatch(pattern, name, re.DOTALL))
        parts[part] += entry.compress_size
    return dict(parts.most_common())


def _check_crcs(archive: zipfile.ZipFile, name: str) -> None:
    """Verifies an archive's checksums. No loader does, so damaged weights would go unnoticed."""
    for entry in archive.infolist():
        if entry.CRC == 0:  # torch can be configured to omit checksums
            continue
        try:
            with archive.open(entry) as member:
                while member.read(_CHUNK):
                    pass
        except Exception as error:  # zipfile raises many exception types for a damaged file
            raise UsageError(f"{name} is damaged ({error}).", COPY_AGAIN) from None


def _check_fits(spec: ModelSpec, name: str, needed: int) -> None:
    if not spec.mapped and needed > (available := available_bytes()):
        cause = f"{name} holds {size(needed)}, and only {size(available)} of memory is available."
        advice = "Use a larger machine, or a memory-mapped format: safetensors, or --mmap."
        raise UsageError(cause, advice)


@functools.lru_cache(maxsize=64)
def _contents(file: ModelFile, _version: object) -> ModelFacts:
    facts: ModelFacts = {}
    if file.is_zip:
        with zipfile.ZipFile(file.path) as archive:
            _check_crcs(archive, file.name)
            facts["composition"] = _composition(archive)
    return facts | {"path": file.name, "size_bytes": file.size, "sha256": sha256(file.path)}


def _needed_bytes(file: ModelFile) -> int:
    if not file.is_zip:
        return file.size
    with zipfile.ZipFile(file.path) as archive:
        return sum(entry.file_size for entry in archive.infolist())


def _facts_of(file: ModelFile, read_again: bool) -> ModelFacts:
    status = os.stat(file.path)
    read = _contents.__wrapped__ if read_again else _contents
    return read(file, (status.st_ino, status.st_size, status.st_ctime_ns))


def inspect(spec: ModelSpec) -> ModelFacts:
    """Returns the result's `model` entry.

    An unchanged file is read again only for a load benchmark, which needs it in the page cache.
    """
    facts: ModelFacts = {"format": spec.source.format.name, **spec.source.facts()}
    if checkout := spec.checkout:
        facts |= {"git_commit": checkout.commit, "uncommitted_changes": bool(checkout.uncommitted)}
    if (file := spec.source.weights) is None:
        return facts
    _check_fits(spec, file.name, sum(map(_needed_bytes, file.parts)))
    if spec.source.revision_names_its_weights and spec.workload is not LOAD:
        return facts | {"size_bytes": file.size}
    parts = [_facts_of(each, read_again=spec.workload is LOAD) for each in file.parts]
    if not file.shards:
        return facts | parts[0]
    digest = hashlib.sha256("".join(each["sha256"] for each in parts).encode()).hexdigest()
    return facts | {"path": file.name, "size_bytes": file.size, "sha256": digest}
