"""Predict with published models, in the user's own service. No pickle, no Faust."""

from cmdrift_worker.client.model_client import ModelClient
from cmdrift_worker.client.versions import NoModel

__all__ = ["ModelClient", "NoModel"]
