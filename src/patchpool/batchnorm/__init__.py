"""Batch normalisation: two functions, a layer that can be trained, and exact statistics."""

from patchpool.batchnorm.functional import batch_norm, pure_batch_norm
from patchpool.batchnorm.layer import BatchNorm
from patchpool.batchnorm.moments import Moments

__all__ = ["BatchNorm", "Moments", "batch_norm", "pure_batch_norm"]
