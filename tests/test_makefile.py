"""The first steps of `make`, with stand-ins for Python and pip that install nothing."""

import shutil
import subprocess

import pytest
from conftest import ROOT, make

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

# `pip` notes in the environment what it was asked for, and `venv --clear` empties that.
PYTHON = """#!/bin/sh
[ "$1" = -c ] && exit $IMPORTING
[ "$3" = --clear ] && rm -r .venv
mkdir -p .venv/bin && cp tools/python tools/pip .venv/bin
"""
PIP = """#!/bin/sh
echo "$@" >> .venv/holds
[ "$2" = -e ] || exit $INSTALLING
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
    scripts = {"python": PYTHON, "pip": PIP, "uname": "#!/bin/sh\necho $SYSTEM"}
    tools = make(tmp_path / "tools", scripts | ({"nvidia-smi": ""} if "GPU" in case else {}))
    for script in tools.iterdir():
        script.chmod(0o755)
    for name in ("make", "cp", "mkdir", "rm", "touch"):
        (tools / name).symlink_to(shutil.which(name))
    make(tmp_path, {"pyproject.toml": "", "requirements.txt": ""})

    usual = {"SYSTEM": "Linux", "CPU_INDEX": "wheels", "INSTALLING": "0", "IMPORTING": "0"}
    env = usual | case | {"PATH": str(tools), "PYTHON": "python"}
    command = ["make", "-f", ROOT / "Makefile", ".venv/installed"]
    subprocess.run(command, cwd=tmp_path, env=env, check=True)
    holds = (tmp_path / ".venv" / "holds").read_text().splitlines()
    assert holds == [CPU_BUILD] * kept + ["install -e ."]
