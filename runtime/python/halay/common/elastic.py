"""Where Horovod programs find the base classes of elastic state."""

from halay.torch.elastic.state import ObjectState, State

__all__ = ["ObjectState", "State"]
