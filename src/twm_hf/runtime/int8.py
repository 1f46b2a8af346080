"""Linear layers with 8-bit weights and activations, for x86 CPUs."""

from functools import cache

import torch
from torch import nn

# Without VNNI instructions, products are summed in pairs into 16 bits. Seven-bit weights cannot overflow that.
_MAX_WEIGHT_LEVEL = 63
# One less than the range of uint8, which leaves room for the rounding of the zero point.
_ACTIVATION_LEVELS = 254
_MAX_SELF_TEST_ERROR = 0.05


class Int8Linear(nn.Module):
    """An inference-only replacement for `nn.Linear` that multiplies in 8-bit integers.

    Weights have one scale per output feature. Inputs have one scale per token, which preserves accuracy and makes a
    frame's result independent of the rest of its batch.

    Args:
        linear: The layer to quantize, on the CPU. It is not modified.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().float()
        self._weight_scales = weight.abs().amax(dim=1).clamp_min(1e-12) / _MAX_WEIGHT_LEVEL
        quantized_weight = (weight / self._weight_scales[:, None]).round_()
        self._packed_weight = torch.ops.onednn.qlinear_prepack(quantized_weight.to(torch.int8), None)
        self._weight_zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._weight_row_sums = quantized_weight.sum(dim=1) * self._weight_scales
        self._bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach().float()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Apply the layer to `inputs`, [..., in_features], and return float32 [..., out_features]."""
        tokens = inputs.reshape(-1, inputs.shape[-1])
        minimums = tokens.amin(dim=1, keepdim=True).clamp_max_(0)
        maximums = tokens.amax(dim=1, keepdim=True).clamp_min_(1e-6)
        scales = (maximums - minimums) / _ACTIVATION_LEVELS
        zero_points = (-minimums / scales).round_()
        # The cast truncates, so adding 0.5 rounds.
        levels = (tokens * scales.reciprocal()).add_(zero_points + 0.5)
        # Two casts are three times as fast as the direct one, which torch does not vectorize.
        products = self._multiply(levels.to(torch.int16).to(torch.uint8))
        products.addcmul_(zero_points, self._weight_row_sums, value=-1)
        outputs = products.mul_(scales).add_(self._bias)
        return outputs.view(*inputs.shape[:-1], -1)

    def _multiply(self, quantized_tokens: torch.Tensor) -> torch.Tensor:
        """Multiply uint8 tokens by the weights. oneDNN has no per-token scales, so `forward` applies them."""
        products: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            quantized_tokens,
            1.0,  # Input scale.
            0,  # Input zero point.
            self._packed_weight,
            self._weight_scales,
            self._weight_zero_points,
            None,  # Bias.
            1.0,  # Output scale.
            0,  # Output zero point.
            torch.float32,
            "none",  # The fused activation, followed by its arguments and its algorithm.
            [],
            "",
        )
        return products


@cache
def supports_int8() -> bool:
    """Return whether `Int8Linear` gives correct results on this machine, by testing a small layer.

    Its operators are private to torch, so a release may remove them or change their meaning.
    """
    if not torch.cpu.get_capabilities().get("avx2"):
        return False
    values = torch.linspace(-1, 2, 256).view(16, 16)
    layer = nn.Linear(16, 16, bias=False, device="meta")
    layer.weight = nn.Parameter(values, requires_grad=False)
    try:
        expected = layer(values)
        error = Int8Linear(layer)(values) - expected
    except AttributeError, RuntimeError, TypeError:
        return False
    return bool(error.norm() < _MAX_SELF_TEST_ERROR * expected.norm())


def quantize_linear_layers(module: nn.Module) -> None:
    """Replace each `nn.Linear` inside `module` with an `Int8Linear`, in place. Check `supports_int8` first."""
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, Int8Linear(child))
            elif type(child).__name__ == "GELUTanh":
                # Exact GELU is twice as fast on a CPU, and differs from the tanh form by less than the int8 error.
                setattr(parent, name, nn.GELU())
