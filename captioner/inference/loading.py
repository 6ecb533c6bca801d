"""Choosing, once, whether torch or ONNX Runtime runs a photo model.

torch is imported only where it is needed, since an engine captions without it.
"""

import logging
import platform
import shutil

from captioner.encoders.table import Pace
from captioner.errors import EngineError, refuse
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import find_checkpoint, is_exported
from captioner.inference.model import Model
from captioner.inference.on_onnx import OnnxModel, can_locate

log = logging.getLogger(__name__)

BRIEF = 2  # photos, which take less time than rearranging an encoder's weights does


def load_model(
    name: PathLike,
    *,
    device: str = "auto",
    encoder_weights: PathLike | None = None,
    fast: bool | None = None,
    photos: int | None = None,
    location: str | None = None,
) -> Model:
    """A job that gives its number of `photos` only captions, so on the CPU it gets an engine."""
    brief = photos is not None and photos <= BRIEF
    if is_exported(name):
        path = find_checkpoint(name)
        fixed = f"{path}: an exported file holds its encoder and runs on the CPU, so takes no"
        flags = {"--fast": fast, "--encoder-weights": encoder_weights}
        flags[f"--device {device}"] = device not in ("auto", "cpu")
        refuse([(is_set, f"{fixed} {flag}") for flag, is_set in flags.items()])
        return OnnxModel.exported(path, brief)
    saved = Checkpoint.load(name, task="captioning")
    able = can_locate(saved, location or saved.config.search.location) and not encoder_weights
    on_cpu = means_cpu(device) or (device == "auto" and bool(fast))
    if able and photos is not None and on_cpu:
        try:
            return OnnxModel.cached(saved, pace(saved, fast, on_cpu), brief)
        except EngineError as error:
            log.debug("using torch: %s", error)

    from captioner.devices import choose_device
    from captioner.encoders.loading import load_encoder
    from captioner.inference.on_torch import TorchModel
    from captioner.model.assembly import load_decoder

    chosen = choose_device(device)
    decoder, encoder = load_decoder(saved).to(chosen), load_encoder(saved, encoder_weights)
    return TorchModel(saved, decoder, encoder, pace(saved, fast, chosen.type == "cpu"))


def means_cpu(device: str) -> bool:
    """Told without torch, which takes longer to import than an engine does to caption a photo."""
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    has_gpu = apple or shutil.which("nvidia-smi") or shutil.which("rocm-smi")
    return device == "cpu" or (device == "auto" and not has_gpu)


def pace(saved: Checkpoint, fast: bool | None, on_cpu: bool) -> Pace:
    """Unless the user chooses, a CPU runs the encoder as it ran when the model was trained."""
    if fast is None and on_cpu and saved.config.data.fast:
        return "int8"
    return "abridged" if fast else "exact"
