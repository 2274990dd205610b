"""Training that goes on while ranks die, come and go."""

from halay.torch.elastic.attempts import run
from halay.torch.elastic.sampler import ElasticSampler
from halay.torch.elastic.state import ObjectState, State, TorchState

__all__ = ["ElasticSampler", "ObjectState", "State", "TorchState", "run"]
