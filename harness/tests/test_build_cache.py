import pytest

from duse_harness.shipped.sources import Sources

START = """
import ctypes, os, subprocess, tempfile
from subprocess import check_call
folder = tempfile.mkdtemp()
source, built = tempfile.mktemp(".c", dir=folder), folder + "/k.so"
code = "int value() { return %s; }" % os.environ["VALUE"]
open(source, "w").write(code)
"""


@pytest.mark.parametrize(
    "build",
    [
        "subprocess.run(['cc', '-shared', '-xc', '-', '-o', built], input=code, text=True)",
        "check_call(['cc', '-shared', f'-I{folder}', source, '-o', built])",
        "subprocess.check_output(f'cc -shared {source} -o k.so', shell=True, cwd=folder)",
        "assert os.system(f'cc -shared -o {built} {source}') == 0",
    ],
)
def test_a_kernel_is_compiled_once_for_each_text(tmp_path, monkeypatch, build):
    (tmp_path / "cc").write_text(f'#!/bin/sh\necho >> {tmp_path}/runs\nexec gcc "$@"\n')
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    sources = Sources(f"{START}{build}\nlibrary = ctypes.CDLL(built)", "", {})
    for value in (1, 2, 1, 2):
        monkeypatch.setenv("VALUE", str(value))
        assert sources.load_kernel().library.value() == value
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_an_output_that_is_no_plain_file_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (link := tmp_path / "link").symlink_to(tmp_path / "target")
    probe = f"import subprocess\nsubprocess.run(['cc', '-E', '-', '-o', '{link}'], input=b'')"
    for _ in range(2):
        Sources(probe, "", {}).load_kernel()
    assert link.is_symlink()
