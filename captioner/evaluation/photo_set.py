"""Held-out photos with their captions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from matplotlib.figure import Figure

from captioner.config import SearchConfig
from captioner.datasets.boxes import Grounded, is_coco, read_boxes, tie_to_captions
from captioner.datasets.dataset import Hints, Photo
from captioner.datasets.feature_cache import FeatureCache
from captioner.datasets.fetching import fetch
from captioner.datasets.inputs import CachedFeatures, InputSet
from captioner.datasets.instances import Instances, read_with_categories
from captioner.datasets.readers.predictions import predictions_for
from captioner.encoders.base import Encoder
from captioner.encoders.loading import load_encoder
from captioner.errors import CaptionerError
from captioner.evaluation.held_out import EvalSet, Labelled, search_batches
from captioner.evaluation.metrics.attention import attention_scores
from captioner.evaluation.metrics.captions import CaptionScorer
from captioner.evaluation.metrics.chair import chair
from captioner.evaluation.metrics.grounding import category_scores, grounding_scores
from captioner.evaluation.metrics.meteor import meteor as meteor_score
from captioner.evaluation.metrics.wording import share_named, variety, wording, written_in
from captioner.files import PathLike
from captioner.inference.loading import pace
from captioner.inference.on_torch import TorchModel, placed
from captioner.photos.loading import load_photo
from captioner.prefetch import ahead
from captioner.search.result import by_word
from captioner.search.steering import Steering
from captioner.visual.plots import maps_by_model
from captioner.words.english import ENGLISH
from captioner.words.splitting import folded_words

DRAWN_WORDS = 14
DRAWN_PIXELS = 300


class Boxes(NamedTuple):
    phrases: dict[Path, list[Grounded]]
    instances: Instances | None  # if they are COCO's


@dataclass
class PhotoSet(EvalSet):
    photos: list[Photo]
    listed: int = 0  # with the photos that cannot be used
    inputs: InputSet | None = None  # once it is `prepared`
    encoder: Encoder | None = None  # if the inputs are pixels
    encoder_name: str = ""

    def __post_init__(self) -> None:
        self.left_out = max(0, self.listed - len(self.photos))

    @cached_property
    def scorer(self) -> CaptionScorer:  # type: ignore[override]
        return CaptionScorer([photo.captions for photo in self.photos])

    def __len__(self) -> int:
        return len(self.photos)

    def prepared(
        self, model: TorchModel, encoder_weights: PathLike | None, fast: bool | None = None
    ) -> Self:
        loaded = load_encoder(model.checkpoint, encoder_weights)
        chosen = pace(model.checkpoint, fast, model.device.type == "cpu")
        encoder = placed(loaded, model.device, chosen)
        features = FeatureCache(encoder, encoder.cache_identity()).features(self.photos)
        name = loaded.config.name + f" {chosen}" * (chosen != "exact")
        return replace(self, photos=features.photos, inputs=features, encoder_name=name)

    @torch.no_grad()
    def predict(
        self,
        model: TorchModel,
        search: SearchConfig,
        items: Sequence[int],
        style: str | None = None,
    ) -> list[str]:
        assert self.inputs
        captions = []
        for batch in ahead(self.inputs.batch, search_batches(items, search), depth=1):
            features = self.encoder(batch) if self.encoder else batch
            written = model.write(features, search, steering=Steering(style=style))
            captions += [model.tokenizer.join(text.words) for ((_, text),) in written]
        return captions

    def read_predictions(self, source: PathLike | Mapping[Any, str], hints: Hints) -> list[str]:
        return predictions_for(self.photos, source, hints)

    def facts(self) -> dict[str, Any]:
        return {"images": len(self)} | ({"encoder": self.encoder_name} if self.encoder_name else {})

    def results_file(self, texts: Sequence[str]) -> str:
        """COCO's results format."""
        pairs = zip(self.photos, texts, strict=True)
        return json.dumps([{"image_id": photo.id, "caption": text} for photo, text in pairs]) + "\n"

    def more_scores(self, texts: Sequence[str], meteor: bool) -> dict[str, float]:
        score = meteor_score(texts, [photo.captions for photo in self.photos]) if meteor else None
        scores = self.scorer.unpenalised(texts) | ({} if score is None else {"meteor": score})
        return scores | self._wording(texts)

    def label_scores(self, texts: Sequence[str]) -> dict[str, float]:
        labels = [photo.captions for photo in self.photos]
        return {"named": share_named(texts, labels)} | self._wording(texts)

    def _wording(self, texts: Sequence[str]) -> dict[str, float]:
        """Its faults are those of English."""
        return (wording(texts) if written_in(texts) is ENGLISH else {}) | variety(texts)

    def read_boxes(self, path: Path, split: str) -> Boxes:
        if is_coco(path):
            instances = read_with_categories(path, self.photos)
            boxes = Boxes(tie_to_captions(instances, self.photos), instances)
        else:
            boxes = Boxes(read_boxes(path, self.photos), None)
        if not (boxes.instances.things if boxes.instances else boxes.phrases):
            advice = "; try --split val" * (split != "val")
            raise CaptionerError(f"{path}: has no boxes for the {split} split{advice}")
        return boxes

    def invention_scores(self, texts: Sequence[str], boxes: Boxes) -> dict[str, Any]:
        return {"chair": chair(texts, self.photos, boxes.instances)} if boxes.instances else {}

    def map_scores(self, model: TorchModel, boxes: Boxes, location: str) -> dict[str, Any]:
        assert isinstance(self.inputs, CachedFeatures)
        report: dict[str, Any] = {"grounding": {}}
        if boxes.phrases:
            report["attention"] = attention_scores(model, self.inputs, boxes.phrases, location)
            report["grounding"] |= grounding_scores(model, self.inputs, boxes.phrases, location)
        if boxes.instances:
            report["grounding"] |= category_scores(model, self.inputs, boxes.instances, location)
        return report

    def reference_maps(self, model: TorchModel, search: SearchConfig, item: int) -> np.ndarray:
        assert self.inputs
        followed = model.follow(self.inputs.batch([item]), self._drawn_words(item), search.location)
        return by_word(*followed)["attention"]

    def maps_figure(self, item: int, maps: Labelled) -> Figure:
        (photo,) = fetch([self.photos[item]])
        return maps_by_model(photo.load(load_photo, DRAWN_PIXELS), self._drawn_words(item), maps)

    def _drawn_words(self, item: int) -> list[str]:
        return folded_words(self.photos[item].captions[0])[:DRAWN_WORDS]
