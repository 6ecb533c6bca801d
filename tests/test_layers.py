"""What imports what."""

import pkgutil
import subprocess
import sys

import pytest
from conftest import ROOT

import captioner


def python(program):
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_imports_follow_the_order_of_the_layers():
    report = python("from importlinter.cli import lint_imports; exit(lint_imports(no_cache=True))")
    assert "4 kept, 0 broken" in report


def test_files_words_photos_and_the_search_work_where_torch_cannot_be_imported():
    folders = [ROOT / "captioner" / name for name in ("formats", "words", "photos", "search")]
    modules = [f"captioner.{f.name}.{m.name}" for f in folders for m in pkgutil.iter_modules([f])]
    program = f"""
import sys
from pathlib import Path
sys.modules.update(torch=None, nltk=None)
import {", ".join(modules)}
model = captioner.formats.checkpoint.Checkpoint.load("soft")
state = captioner.formats.run_state.RunState.load(Path("tests/formats/v2/run/state.safetensors"))
words = model.tokenizer.decode(model.tokenizer.encode(model.tokenizer.split("A dog.")).tokens).words
print(words, model.parameters > 10**6, state.progress.epoch)
"""
    assert python(program) == "['a', 'dog'] True 3\n"


def test_captioning_imports_no_nltk_and_leaves_pillows_limit_and_warnings_alone():
    program = """
import sys, warnings
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
import captioner.inference.captioning
print(Image.MAX_IMAGE_PIXELS == limit, "PIL" in str(warnings.filters), "nltk" in sys.modules)
"""
    assert python(program) == "True False False\n"


def test_each_public_name_is_there_and_no_other():
    assert [getattr(captioner, name).__name__ for name in captioner.__all__] == captioner.__all__
    with pytest.raises(AttributeError):
        captioner.TorchModel  # noqa: B018
