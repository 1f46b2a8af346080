"""Named scalars that are saved in a checkpoint, and of which the scoring head consists."""

from typing import Any, cast, overload

import torch
from torch import nn
from transformers import initialization as init

# A trainable weight is stored in units of this many times its `scale`. An Adam step at a learning rate of 1e-4, which
# suits the projection, then moves it by 1% of its scale. Stored checkpoints depend on this value.
_STORAGE_UNIT_IN_SCALES = 100


class Weight[Value]:
    """Declares a scalar of a `ScalarWeights` module. On an instance, the attribute gives its current value.

    Args:
        initial: The value in a new model, and in a checkpoint that does not have this weight.
        scale: The size of a plausible change by training. With a scale, the weight is a parameter and reads as a
            tensor. Without one, it is a buffer and reads as a float. Stored checkpoints depend on it.
    """

    @overload
    def __init__(self: Weight[float], initial: float) -> None: ...

    @overload
    def __init__(self: Weight[torch.Tensor], initial: float, *, scale: float) -> None: ...

    def __init__(self, initial: float, *, scale: float | None = None) -> None:
        self.initial = initial
        self.is_trainable = scale is not None
        self.storage_unit = 1 if scale is None else _STORAGE_UNIT_IN_SCALES * scale

    def __set_name__(self, owner: type, name: str) -> None:
        self.storage_name = f"raw_{name}"

    def __get__(self, module: nn.Module | None, owner: type) -> Value:
        if module is None:
            return cast("Value", self)
        stored = getattr(module, self.storage_name)
        return cast("Value", stored * self.storage_unit if self.is_trainable else stored.item())


class ScalarWeights(nn.Module):
    """A module whose class attributes of type `Weight` are its parameters and buffers."""

    def __init__(self) -> None:
        super().__init__()
        for weight in self._get_declarations().values():
            stored = torch.tensor(weight.initial / weight.storage_unit, dtype=torch.float32)
            setattr(self, weight.storage_name, nn.Parameter(stored) if weight.is_trainable else nn.Buffer(stored))

    def initialize(self) -> None:
        """Set the initial value of each weight that was not loaded from a checkpoint."""
        for weight in self._get_declarations().values():
            init.constant_(getattr(self, weight.storage_name), weight.initial / weight.storage_unit)

    @torch.no_grad()
    def get_values(self) -> dict[str, float]:
        """Return the value of each weight, by name."""
        return {name: float(getattr(self, name)) for name in self._get_declarations()}

    @torch.no_grad()
    def set_values(self, **values: float) -> None:
        """Set weights by name.

        Raises:
            ValueError: A name is not that of a weight.
        """
        declarations = self._get_declarations()
        for name, value in values.items():
            if name not in declarations:
                raise ValueError(f"{type(self).__name__} has no weight {name!r}. It has: {', '.join(declarations)}.")
            weight = declarations[name]
            getattr(self, weight.storage_name).fill_(value / weight.storage_unit)

    def extra_repr(self) -> str:
        """List the values, for `print(model.scoring_head)`."""
        if any(tensor.is_meta for tensor in self.state_dict().values()):
            return ""
        return "\n".join(f"{name}={value:.4g}" for name, value in self.get_values().items())

    @classmethod
    def _get_declarations(cls) -> dict[str, Weight[Any]]:
        return {name: value for name, value in vars(cls).items() if isinstance(value, Weight)}


def measure_distance(stored: torch.Tensor, stored_start: torch.Tensor) -> torch.Tensor:
    """Return how far a trainable weight has moved from a starting value, in units of its `scale`."""
    return _STORAGE_UNIT_IN_SCALES * (stored - stored_start)
