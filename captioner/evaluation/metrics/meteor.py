"""The official METEOR 1.5, a Java program that pycocoevalcap ships. NLTK's gives another number."""

import logging
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from importlib.util import find_spec

from captioner.evaluation.metrics.captions import treebank_words

log = logging.getLogger(__name__)

# In the user's own locale, Java may expect a decimal comma in the numbers that it is sent.
JAVA = ("java", "-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
OPTIONS = ("-", "-", "-stdio", "-l", "en", "-norm")  # the toolkit's


def meteor(captions: Sequence[str], references: Sequence[Sequence[str]]) -> float | None:
    """METEOR times 100, or None where it cannot run.

    The toolkit's own wrapper cannot set the locale, and hangs if it is interrupted.
    """
    if not (find_spec("pycocoevalcap") and _java_runs()):
        log.info("METEOR is left out: it needs Java and `pip install pycocoevalcap`")
        return None
    jar = files("pycocoevalcap") / "meteor" / "meteor-1.5.jar"
    with (
        suppress(OSError, ValueError),
        subprocess.Popen(
            [*JAVA, "-jar", str(jar), *OPTIONS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        ) as program,
    ):
        try:
            pairs = zip(captions, references, strict=True)
            counts = [
                _ask(program, ["SCORE", *map(_line, [*of_photo, caption])])
                for caption, of_photo in pairs
            ]
            return 100 * float(_ask(program, ["EVAL", *counts], skip=len(counts)))
        finally:
            program.kill()
            program.wait()
    log.warning("METEOR is left out: its Java program stopped (it needs 2 GB of memory)")
    return None


def _line(text: str) -> str:
    return " ".join(treebank_words(text.replace("|", " ")))  # ||| separates its fields


def _ask(program: subprocess.Popen[str], fields: Sequence[str], skip: int = 0) -> str:
    """The line that answers a request, after `skip` others."""
    assert program.stdin and program.stdout
    print(*fields, sep=" ||| ", file=program.stdin, flush=True)
    return [program.stdout.readline() for _ in range(skip + 1)][-1].strip()


def _java_runs() -> bool:
    java = shutil.which("java")  # macOS has one that only offers to install Java
    return bool(java and subprocess.run([java, "-version"], capture_output=True).returncode == 0)
