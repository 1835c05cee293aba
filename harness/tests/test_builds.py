import os
import subprocess

from duse_harness.builds import noting_compilations, renumbered, write_report

SOURCE = """#define TWICE(x) \\
    ((x) + (x))
void twice(float *restrict x, int n) {
    for (int i = 0; i < n; i += 1) {
        x[i] = TWICE(x[i]);
    }
}"""
PYTHON = "import os\n\nCODE = f'''\n" + SOURCE.replace("+= 1", "+= {STEP}").replace(" {\n", " {{\n")


def test_each_way_of_starting_a_compiler_is_noted_if_it_succeeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.c").write_text(SOURCE)
    run = subprocess.run
    with noting_compilations() as found:
        subprocess.run(["cc", "-c", "-xc", "-", "-o", "a.o"], input=SOURCE.encode())
        subprocess.check_call(["cc", "-O1", "-c", "k.c", "-o", "a.o"])
        os.system("cc -O2 -c -o a.o k.c")
        assert os.system("cc -fno-such-flag -c k.c -o a.o")
        assert subprocess.check_output(["echo", "k.c"]) == b"k.c\n"
    assert [own.command[1] for own in found] == ["-c", "-O1", "-O2"]
    assert {own.source for own in found} == {SOURCE} and subprocess.run is run


def test_a_report_has_the_lines_of_the_python_file(tmp_path):
    with noting_compilations() as found:
        subprocess.run(f"cc -O3 -c -xc - -o {tmp_path}/a.o", shell=True, input=SOURCE, text=True)
    flags = [["-fno-such-flag"], ["-fopt-info-vec-optimized=remarks"]]
    write_report(found, PYTHON, tmp_path / "copy.c", flags)
    assert (tmp_path / "remarks").read_text().startswith("./copy.c:7:")
    assert renumbered(SOURCE, "CODE = open('elsewhere.c').read()") is None
