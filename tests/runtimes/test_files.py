import hashlib
import os
import pickle
import shutil
from pathlib import Path

import pytest
import zoo

from torchbench_native import UsageError, system
from torchbench_native.models.diagnosis import explained
from torchbench_native.runtimes.recognition import model_file as recognised
from torchbench_native.spec import make_spec
from torchbench_native.workflows.common import inspection

FORMATS = {
    "traced.pt": "torchscript",
    "lite.ptl": "lite",
    "flat.ff": "flatbuffer",
    "export.pt2": "export",
    "aoti.pt2": "aotinductor",
    "state.pth": "state_dict",
    "legacy.pth": "state_dict",
    "module.pth": "pickled_module",
    "weights.safetensors": "safetensors",
    "program.pte": "executorch",
}


def detect(path):
    return recognised(path).format.name


def load(path, **settings):
    spec = make_spec(path, **settings)
    inspection.inspect(spec)
    with explained(spec.source.file):
        return spec.loader().load()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("alias", [b"/-a b\xff\n\xc3\xa9.onnx", b"/m.safetensors"])
def test_content_decides_whatever_the_name(name, alias, model_file, tmp_path):
    odd = os.fsdecode(bytes(tmp_path) + alias)
    shutil.copy(model_file(name), odd)
    assert detect(odd) == FORMATS[name]
    assert load(odd, allow_pickle=True) is not None


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_off_file(name, model_file, tmp_path):
    whole = Path(model_file(name)).read_bytes()
    (tmp_path / "m").write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(UsageError, match=r"truncated.*again"):
        load(tmp_path / "m")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>404", "web page"),
        (b"GGUF\x03", "GGUF"),
        (b"\x1f\x8b\x08", "Unpack"),
        (pickle.dumps({}), "plain pickle"),
        (b"hello", "not a model"),
    ],
)
def test_files_that_we_do_not_run_are_named(tmp_path, content, cause):
    (tmp_path / "m.pt").write_bytes(content)
    with pytest.raises(UsageError, match=rf"m\.pt.*{cause}"):
        detect(str(tmp_path / "m.pt"))


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("", "a folder"), ("gone", "does not exist"), ("pipe", "a pipe")]:
        with pytest.raises(UsageError, match=cause):
            detect(str(tmp_path / name))


def test_damaged_weights_fail_their_crc(model_file, tmp_path):
    content = bytearray(Path(model_file("traced.pt")).read_bytes())
    content[content.index(zoo.net().first.weight.detach().numpy().tobytes()) + 9] ^= 1
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(UsageError, match="Bad CRC"):
        load(tmp_path / "m")


@pytest.mark.parametrize("name", ["traced.pt", "lite.ptl", "state.pth", "export.pt2"])
def test_a_newer_archive_version(name, model_file, tmp_path):
    newer = zoo.rewritten(
        model_file(name), lambda n, data: b"99\n" if n.endswith("/version") else data
    )
    (tmp_path / "m").write_bytes(newer)
    with pytest.raises(UsageError, match=r"format version.*Upgrade torch"):
        load(tmp_path / "m")


@pytest.mark.parametrize("name", ["traced.pt", "lite.ptl", "state.pth"])
def test_device_maps_a_file_saved_on_a_gpu(name, model_file, tmp_path):
    def to_gpu(_, data):
        return data.replace(b"X\x03\0\0\0cpu", b"X\x07\0\0\0cuda:99")

    (tmp_path / "m").write_bytes(zoo.rewritten(model_file(name), to_gpu))
    with pytest.raises(UsageError, match="--device cpu"):
        load(tmp_path / "m")
    assert load(tmp_path / "m", device="cpu") is not None


def test_size_hash_and_composition(model_file):
    content = Path(model_file("traced.pt")).read_bytes()
    facts = inspection.inspect(make_spec(model_file("traced.pt")))
    assert (facts["size_bytes"], facts["sha256"]) == (
        len(content),
        hashlib.sha256(content).hexdigest(),
    )
    assert facts["composition"]["weights"] == sum(t.nbytes for t in zoo.net().state_dict().values())


def test_a_model_too_big_for_memory_is_refused(model_file, monkeypatch):
    monkeypatch.setattr(inspection, "available_bytes", lambda: 1000)
    with pytest.raises(UsageError, match=r"only 1\.00 kB of memory"):
        load(model_file("state.pth"))
    assert load(model_file("state.pth"), mmap=True)


@pytest.mark.parametrize(
    "files",
    [
        {
            "self/cgroup": "0::/a/b",
            "a/cpu.max": "150000 100000",
            "a/b/cpu.max": "max 100000",
            "a/memory.max": "5000",
            "a/memory.stat": "anon 1000\nfile 3000",
        },
        {
            "self/cgroup": "2:cpu,cpuacct:/a\n1:memory:/a",
            "cpu/a/cpu.cfs_quota_us": "150000\n",
            "cpu/a/cpu.cfs_period_us": "100000\n",
            "memory/a/memory.limit_in_bytes": "5000\n",
            "memory/a/memory.stat": "total_rss 1000",
        },
    ],
)
def test_control_group_limits(tmp_path, files):
    for name, text in {**files, "meminfo": "MemAvailable: 99999 kB"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.cpu_quota(tmp_path, tmp_path) == 1.5
    assert system.available_bytes(tmp_path, tmp_path) == 4000


def test_a_damaged_length_allocates_nothing(tmp_path):
    (path := tmp_path / "legacy.pth").write_bytes(
        b"\x80\x02\x8a\x0a\x6c\xfc" + bytes(8) + b"\x8d" + b"\x7f" * 8
    )
    assert detect(str(path)) == "state_dict"
