"""The first steps of `make`, with stand-ins for Python and pip that install nothing."""

import shutil
import subprocess

import pytest
from conftest import ROOT, make

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

# `pip` notes in the environment what it was asked for, and `venv --clear` empties that.
PYTHON = """#!/bin/sh
case "$2" in
    *version_info*) exit $TOO_OLD ;;
    *torchvision*) exit $IMPORTING ;;
esac
[ "$3" = --clear ] && rm -rf .venv
mkdir -p .venv/bin && cp tools/python tools/pip .venv/bin
case "$*" in *--upgrade-deps*) touch .venv/newest-pip ;; esac
"""
PIP = """#!/bin/sh
echo "$@" >> .venv/holds
[ "$2" = -e ] || { [ -e .venv/newest-pip ] && exit $INSTALLING; }
"""
CPU_BUILD = "install --retries 0 --index-url wheels torch torchvision"


@pytest.mark.parametrize(
    ("case", "kept"),
    [
        ({}, True),
        ({"INSTALLING": "1"}, False),  # the index is out of reach
        ({"IMPORTING": "1"}, False),  # torch and torchvision are of different builds
        ({"CPU_INDEX": ""}, False),
        ({"SYSTEM": "Darwin"}, False),
        ({"GPU": "yes"}, False),
    ],
)
def test_the_cpu_build_is_kept_only_where_it_is_wanted_and_works(tmp_path, case, kept):
    assert install(tmp_path, case).returncode == 0
    assert holds(tmp_path) == [CPU_BUILD] * kept + ["install -e ."]


def test_an_environment_is_made_again_only_if_its_python_is_too_old(tmp_path):
    old = {"bin/python": "#!/bin/sh\nexit 1", "bin/pip": PIP, "holds": "old\n", "installed": ""}
    (make(tmp_path / ".venv", old) / "bin/python").chmod(0o755)
    refused = install(tmp_path, {"TOO_OLD": "1"})
    assert (refused.returncode, "3.11" in refused.stdout, holds(tmp_path)) == (2, True, ["old"])
    for _ in range(2):
        assert install(tmp_path, {}).returncode == 0
        assert holds(tmp_path) == [CPU_BUILD, "install -e ."]


def holds(folder):
    return (folder / ".venv" / "holds").read_text().splitlines()


def install(tmp_path, case):
    if not (tools := tmp_path / "tools").exists():
        scripts = {"python": PYTHON, "pip": PIP, "uname": "#!/bin/sh\necho $SYSTEM"}
        for script in make(
            tools, scripts | ({"nvidia-smi": ""} if "GPU" in case else {})
        ).iterdir():
            script.chmod(0o755)
        for name in ("make", "cp", "mkdir", "rm", "touch"):
            (tools / name).symlink_to(shutil.which(name))
        make(tmp_path, {"pyproject.toml": "", "requirements.txt": ""})

    usual = {"SYSTEM": "Linux", "CPU_INDEX": "wheels"}
    usual |= dict.fromkeys(("INSTALLING", "IMPORTING", "TOO_OLD"), "0")
    env = usual | case | {"PATH": str(tools), "PYTHON": "python"}
    command = ["make", "-f", ROOT / "Makefile", ".venv/installed"]
    return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
