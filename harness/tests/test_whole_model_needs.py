"""Noting the files that a model reads."""

import json
import subprocess
import sys
from pathlib import Path

import duse_harness

SCRIPT = """
import json, os, sys, torch
sys.path.append({harness!r})
from duse_harness.whole_model.needs import FileWatch
watch = FileWatch()
import pack.part
open("read.txt").close(), open("written.txt", "w").close()
os.listdir("weights")
torch.from_file("native.bin", size=1)
print(json.dumps(watch.needs()))
"""


def test_what_is_imported_or_read_is_noted_and_nothing_else(tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "weights").mkdir()
    for name in ("pack/part.py", "pack/other.py", "read.txt", "native.bin", "unread.txt"):
        (tmp_path / name).write_text("1234")
    script = SCRIPT.format(harness=str(Path(duse_harness.__file__).parents[1]))
    needs = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    own = [file.removeprefix(f"{tmp_path}/") for file in needs["files"] if str(tmp_path) in file]
    assert own == ["native.bin", "pack/part.py", "read.txt"]
    assert needs["folders"] == [str(tmp_path / "weights")]
    assert needs["imports"]["pack"] == {"file": None, "folders": [str(tmp_path / "pack")]}
