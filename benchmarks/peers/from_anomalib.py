"""anomalib's own PatchCore and PaDiM, which check the faster ones in `anomaly.py`."""

import numpy as np
import torch
from anomalib.models.image.padim.torch_model import PadimModel
from anomalib.models.image.patchcore.torch_model import PatchcoreModel

from peers.anomaly import BATCH, SIDE
from peers.tensors import as_tensor, batches_of, standardise


class FromAnomalib:
    """PatchCore with a `share` of its cells kept, or without one PaDiM."""

    def __init__(self, share: float | None = None) -> None:
        self.share = share
        self.name = f"anomalib's PatchCore, {share:.0%} kept" if share else "anomalib's PaDiM"

    def _outputs(self, images: list[np.ndarray]) -> list:
        return [
            self.model(standardise(as_tensor(each, SIDE))) for each in batches_of(images, BATCH)
        ]

    @torch.no_grad()
    def fit(self, images: list[np.ndarray]) -> None:
        torch.manual_seed(0)
        self.model = (
            PatchcoreModel(["layer2", "layer3"], "resnet18") if self.share else PadimModel()
        )
        self.model.train().feature_extractor.eval()
        self._outputs(images)
        if self.share:
            self.model.subsample_embedding(self.share)
        else:
            self.model.fit()
        self.model.eval()

    @torch.no_grad()
    def detect(self, images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        found = self._outputs(images)
        scores = torch.cat([each.pred_score.ravel() for each in found])
        return scores.numpy(), torch.cat([each.anomaly_map[:, 0] for each in found]).numpy()
