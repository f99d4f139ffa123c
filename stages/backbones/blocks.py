"""A vision transformer's blocks as an OpenVINO graph, whose matrix products may be in 8 bits.

Nothing is calibrated, so no kind of photo is favoured. A few channels of a token are huge, and
would take up all 8 bits. A rotation of the tokens, folded into the weights, spreads them over every
channel. After a layer norm, each channel is then nearly a standard Gaussian, for which one fixed
scale serves. The other products' inputs take a scale from each token.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from stages.backbones.runtime import Node, Runner, constant, op, openvino

REACH = 4.5  # Of the fixed scale, in standard deviations.
LEAST_GELU = -0.17
LEAST_SPAN = 1e-6

Weight = Float[Tensor, "output input"]
Bias = Float[Tensor, " output"]


def compiled_blocks(model: Any, in_8_bits: bool, bf16: bool, n_cores: int) -> Runner:
    """With `bf16`, all that is not in 8 bits is in bfloat16, and otherwise in float32."""
    width = model.embed_dim
    inputs = [op.parameter(shape, np.float32) for shape in ([1, -1, width], [1, 1, -1, -1])]
    layers = _Int8Layers(width, has_vnni=bf16) if in_8_bits else _Layers()
    tokens = layers.enter(inputs[0])
    for block in model.blocks:
        attended = _attend(layers.read(tokens, block.norm1, block.attn.qkv), block.attn, inputs[1])
        tokens = op.add(tokens, layers.write(attended, block.attn.proj, block.ls1))
        hidden = layers.read(tokens, block.norm2, block.mlp.fc1, gelu=True)
        tokens = op.add(tokens, layers.write(hidden, block.mlp.fc2, block.ls2, after_gelu=True))
    return Runner(openvino.Model([layers.leave(tokens)], inputs), bf16, n_cores)


class _Layers:
    """In floating point."""

    def enter(self, tokens: Node) -> Node:
        return tokens

    def leave(self, tokens: Node) -> Node:
        return tokens

    def read(self, tokens: Node, norm: nn.LayerNorm, linear: nn.Linear, gelu: bool = False) -> Node:
        """A layer norm, and the linear layer after it."""
        normal = op.mvn(tokens, constant([2], np.int64), True, norm.eps, "inside_sqrt")
        weight, bias = linear.weight * norm.weight, _bias(linear) + linear.weight @ _bias(norm)
        return self._read(normal, weight, bias, gelu)

    def write(
        self, values: Node, linear: nn.Linear, layer_scale: nn.Module, after_gelu: bool = False
    ) -> Node:
        """A linear layer and a layer scale, whose result is for adding to the tokens."""
        gain = getattr(layer_scale, "gamma", torch.ones(1))
        return self._write(values, gain[:, None] * linear.weight, gain * _bias(linear), after_gelu)

    def _read(self, normal: Node, weight: Weight, bias: Bias, gelu: bool) -> Node:
        result = _linear(normal, weight, bias)
        return op.gelu(result, "erf") if gelu else result

    def _write(self, values: Node, weight: Weight, bias: Bias, after_gelu: bool) -> Node:
        return _linear(values, weight, bias)


class _Int8Layers(_Layers):
    """Between `enter` and `leave`, the tokens are rotated."""

    def __init__(self, width: int, has_vnni: bool) -> None:
        self._rotation, self._has_vnni = _rotation(width), has_vnni

    def enter(self, tokens: Node) -> Node:
        return op.matmul(tokens, constant(self._rotation), False, False)

    def leave(self, tokens: Node) -> Node:
        return op.matmul(tokens, constant(self._rotation), False, True)

    def _read(self, normal: Node, weight: Weight, bias: Bias, gelu: bool) -> Node:
        codes, scales = self._quantised(weight @ self._rotation)
        bias = bias - REACH * codes.sum(1) * scales
        return _product(op.add(normal, constant(REACH)), 2 * REACH, codes, scales, bias, gelu)

    def _write(self, values: Node, weight: Weight, bias: Bias, after_gelu: bool) -> Node:
        codes, scales = self._quantised(self._rotation.T @ weight)
        axis, sums = constant([2], np.int64), codes.sum(1) * scales
        low = constant(LEAST_GELU) if after_gelu else op.reduce_min(values, axis, True)
        span = op.maximum(op.subtract(op.reduce_max(values, axis, True), low), constant(LEAST_SPAN))
        result = _product(op.divide(op.subtract(values, low), span), 1.0, codes, scales)
        shift = _plus(op.multiply(low, constant(sums[None, None])), bias @ self._rotation)
        return op.add(op.multiply(result, span), shift)

    def _quantised(self, weight: Weight) -> tuple[Weight, Bias]:
        """Signed bytes, and a scale for each output."""
        largest = weight.abs().amax(1)
        if not self._has_vnni:  # Two neighbouring products are then summed in 16 bits.
            largest = largest.maximum((weight[:, ::2] + weight[:, 1::2]).abs().amax(1))
        scales = (largest / 127).clamp_min(1e-12)
        return (weight / scales[:, None]).round(), scales


def _attend(qkv: Node, attention: Any, mask: Node) -> Node:
    def reshaped(values: Node, *shape: int) -> Node:
        return op.reshape(values, constant([1, -1, *shape], np.int64), False)

    n_heads, width = attention.num_heads, attention.head_dim
    thirds = op.split(reshaped(qkv, 3 * n_heads, width), constant(2, np.int64), 3).outputs()
    mixed = op.scaled_dot_product_attention(*(_permuted(x, 0, 2, 1, 3) for x in thirds), mask)
    return reshaped(_permuted(mixed, 0, 2, 1, 3), n_heads * width)


def _product(
    values: Node,
    top: float,
    codes: Weight,
    scales: Bias,
    bias: Bias | None = None,
    gelu: bool = False,
) -> Node:
    """Values from 0 to `top`, as unsigned bytes, times the weights.

    It is written as a convolution, since only those have fast 8-bit kernels without VNNI.
    """
    axis, limits = constant(1, np.int64), [constant(limit) for limit in (0, top, 0, top)]
    image = _permuted(op.unsqueeze(op.fake_quantize(values, *limits, 256), axis), 0, 3, 1, 2)
    kernel = op.convert(constant(codes[:, :, None, None], np.int8), "f32")
    kernel = op.multiply(kernel, constant(scales[:, None, None, None]))
    result = op.convolution(image, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    if bias is not None:
        result = op.add(result, constant(bias[None, :, None, None]))
    if gelu:
        result = op.gelu(result, "erf")
    return op.squeeze(_permuted(result, 0, 2, 3, 1), axis)


def _linear(values: Node, weight: Weight, bias: Bias) -> Node:
    return _plus(op.matmul(values, constant(weight), False, True), bias)


def _plus(values: Node, bias: Bias) -> Node:
    return op.add(values, constant(bias[None, None]))


def _permuted(values: Node, *order: int) -> Node:
    return op.transpose(values, constant(order, np.int64))


def _bias(layer: Any) -> Bias:
    return torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias


def _rotation(width: int) -> Float[Tensor, "width width"]:
    """Random, but it keeps each token's mean, and so commutes with a plain layer norm."""
    columns = torch.randn(2, width, width, generator=torch.Generator().manual_seed(0))
    columns[:, :, 0] = 1
    first, second = torch.linalg.qr(columns)[0]
    return first @ second.T
