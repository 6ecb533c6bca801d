"""Finding and reading an encoder's pretrained weights. There is no fallback to random ones."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from captioner.config import EncoderConfig
from captioner.errors import CaptionerError, cause

HUB = {
    "resnet50": "timm/resnet50.a1_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "siglip": "google/siglip-base-patch16-224",
    "dinov2": "facebook/dinov2-small",
}
HUB_FILE = "model.safetensors"


def pretrained_weights(config: EncoderConfig) -> Mapping[str, Tensor]:
    """Under their library's key names: from the given file, the cache, or a download."""
    if config.weights:
        return _read(Path(config.weights))
    if config.name in HUB:
        url = f"https://huggingface.co/{HUB[config.name]}/resolve/main/{HUB_FILE}"
    else:
        import torchvision  # slow to import, and translation can do without

        url = torchvision.models.get_model_weights(config.name)["DEFAULT"].url
    try:
        if config.name not in HUB:
            return torch.hub.load_state_dict_from_url(url, check_hash=True, weights_only=True)
        path = _from_hub(HUB[config.name])
    except Exception as error:  # each HTTP client has its own family of errors
        raise CaptionerError(
            f"{config.name}'s weights are not cached and could not be downloaded: go online and "
            f"run this again, or fetch {url} elsewhere and pass it as --encoder-weights FILE"
        ) from error
    return _read(path)


def misfit(config: EncoderConfig, maker: str, name: str) -> CaptionerError:
    return CaptionerError(
        f"{config.weights or 'the stored encoder'}: not {maker} {config.name}: "
        f"{name} is missing or has another shape"
    )


def _from_hub(repository: str) -> Path:
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, HUB_FILE)  # asks no server, so works offline
    if isinstance(cached, str):
        return Path(cached)
    # With no network this fails at once, where the download would retry aloud for half a minute.
    hub.get_hf_file_metadata(hub.hf_hub_url(repository, HUB_FILE))
    return Path(hub.hf_hub_download(repository, HUB_FILE))


def _read(path: Path) -> Mapping[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except OSError as error:
        raise CaptionerError(f"{path}: {cause(error)}") from None
    except Exception as error:
        raise CaptionerError(f"{path}: not a .safetensors or .pth file of weights") from error


def weights_hash(weights: Mapping[str, Tensor]) -> str:
    """SHA-256 of the values, so the same weights match whatever file they came in."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].float().contiguous().numpy().data)
    return digest.hexdigest()
