"""`--fast`: the encoder in int8, on ONNX Runtime."""

import hashlib
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from captioner import files
from captioner.encoders.base import Encoder
from captioner.encoders.siglip import Siglip
from captioner.errors import UsageError
from captioner.model.memory import Features

RANGES = Path(__file__).parent / "ranges"
VERSION = 1  # of the graph: raise it when quantize.py changes, or cached graphs would stay in use


def ranges_file(encoder: Encoder) -> Path:
    return RANGES / f"{encoder.config.name}-{encoder.weights_hash[:12]}.safetensors"


class Int8Encoder:
    def __init__(self, encoder: Encoder) -> None:
        if not (find_spec("onnx") and find_spec("onnxruntime")):
            raise UsageError('--fast needs ONNX Runtime: pip install ".[fast]" in the clone')
        if not ranges_file(encoder).is_file():
            raise UsageError(
                "--fast is calibrated for the pretrained siglip2, and the last stage of resnet50 "
                "and resnet18; this model has another encoder"
            )
        self.encoder = encoder.cpu()
        digest = hashlib.sha256(ranges_file(encoder).read_bytes()).hexdigest()[:8]
        self.name = f"{ranges_file(encoder).stem}-{digest}-v{VERSION}"
        if isinstance(encoder, Siglip):  # its graph depends on more than its weights
            self.name += f"-{encoder.stage}-{encoder.config.size}"
        self.session = self._open(files.cache_root() / "fast" / f"{self.name}.onnx")

    def _open(self, path: Path) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Between photos its threads would spin on the cores that search and decoding need.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = partial(onnxruntime.InferenceSession, path, options, ["CPUExecutionProvider"])
        try:
            return session()
        except Exception:  # not built yet, or damaged; its errors have no base class of their own
            files.write(path, self._build())
            return session()

    def _build(self) -> bytes:
        from captioner.runtime import quantize, quantize_vit

        encoder, stored = self.encoder, safetensors.torch.load_file(ranges_file(self.encoder))
        ranges = {name: value.float() for name, value in stored.items()}
        if isinstance(encoder, Siglip):
            graph = quantize_vit.Graph(encoder.trunk.float(), ranges)
            return graph.model(encoder.stage, encoder.map_shape()[1]).SerializeToString()
        return quantize.Graph(encoder.trunk, ranges).model().SerializeToString()

    def to(self, device: torch.device) -> Self:
        """It stays on the CPU."""
        return self

    def identity(self) -> dict[str, Any]:
        return self.encoder.identity() | {"int8": self.name}

    def cache_identity(self) -> dict[str, Any]:
        """The graph's name already tells its precision."""
        return self.identity()

    def __call__(self, pixels: Tensor) -> Features:
        """As `Encoder` does. One photo at a time stays in the processor's cache."""
        images = self.encoder.normalise(pixels).contiguous().numpy()
        found = (self.session.run(None, {"images": image[None]}) for image in images)
        outputs = (torch.cat([*map(torch.from_numpy, own)]) for own in zip(*found, strict=True))
        return self.encoder.on_grid(*outputs).to(torch.half)
