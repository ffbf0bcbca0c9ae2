"""This writes a fitted model's outputs as plain values, from which report/calculator_model.js computes them again."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from survcli.data.embedding import CLIP
from survcli.models.average import Average
from survcli.models.base import Model
from survcli.models.deepsurv import Perceptron
from survcli.models.ensemble import GatedNetwork
from survcli.models.layers import NORM_EPSILON, BatchNorm, Layers
from survcli.models.linear import LinearModel
from survcli.models.mlp import OneHiddenLayer
from survcli.training.network import Network

Layer = tuple[Tensor, Tensor, str]  # the weights [outputs, inputs], the shifts [outputs], and the activation


def is_portable(model: Model) -> bool:
    """Return whether the model is of a built-in class. A subclass may compute anything, so it does not count."""
    if type(model) is Average:
        return all(type(block.network) in (GatedNetwork, Perceptron, OneHiddenLayer) for block in model.blocks)
    return type(model) is LinearModel


def portable(model: Model) -> dict[str, Any]:
    """Return the way from covariates to outputs, leaving out any that do not depend on them.

    The encoder's terms go through any `formula` or `embedding`. Each output is the `bias`, plus a `linear` term, plus
    the sum of the `networks`.
    """
    inputs = {"variables": [variable.model_dump(mode="json") for variable in model.inputs.encoder.variables]}
    if isinstance(model, LinearModel):
        causes = model.loss.outputs
        return inputs | {
            "formula": model.state().get("formula"),
            "linear": model.coef.reshape(causes, -1).tolist(),
            "bias": model.bias[:causes].tolist(),
            "networks": [],
        }
    assert isinstance(model, Average)
    outputs, embedding = model.loss.outputs, model.embedding
    linear = np.zeros((outputs, embedding.center.size if embedding else len(model.inputs.encoder.terms)))
    bias, networks = np.zeros(outputs), []
    with torch.no_grad():
        for block in model.blocks:
            network = block.network
            bias += block.shares @ network.bias.numpy()[:, 0, :outputs]
            if isinstance(network, GatedNetwork):
                gated = network.linear_weights(network.gates())
                linear[:, : gated.shape[2]] += np.tensordot(block.shares, gated.numpy(), 1)
            for member, share in enumerate(block.shares):
                if layers := list(_layers(network, member)):
                    networks.append({"share": share, "layers": [_packed(*layer) for layer in layers]})
    views = embedding and {"clip": CLIP} | {name: array.T.tolist() for name, array in vars(embedding).items()}
    return inputs | {"embedding": views, "linear": linear.tolist(), "bias": bias.tolist(), "networks": networks}


def _layers(network: Network, member: int) -> Iterator[Layer]:
    if isinstance(network, OneHiddenLayer):
        own = network.unit_owner == member
        yield network.hidden[own, :-1], network.hidden[own, -1], "sigmoid"
        yield _last((network.output[own] @ network.mixing).T)
    elif isinstance(network, Perceptron):
        yield from _perceptron(network.layers, member, torch.ones(1))
    elif isinstance(network, GatedNetwork) and network.layers is not None:
        yield from _perceptron(network.layers, member, network.gates()[member])


def _perceptron(layers: Layers, member: int, gate: Tensor) -> Iterator[Layer]:
    """Fold the gate and any batch normalisation into the weights."""
    for number in range(len(layers.weights)):
        weights, shifts = layers.weights[number][member] * (1 if number else gate), layers.shifts[number][member]
        if layers.norms and isinstance(norm := layers.norms[number], BatchNorm):
            scale = norm.gain[member] * (norm.variance[member] + NORM_EPSILON).rsqrt()
            weights, shifts = weights * scale, shifts - norm.mean[member] * scale
        yield weights, shifts[:, 0], layers.activation
    yield _last(layers.output[member])


def _last(weights: Tensor) -> Layer:
    return weights, weights.new_zeros(len(weights)), "none"


def _packed(weights: Tensor, shifts: Tensor, activation: str) -> dict[str, Any]:
    """Write the weights as base64 of float32, in which they were trained."""
    text = base64.b64encode(weights.numpy().astype("<f4").tobytes()).decode()
    return {"weights": text, "shifts": shifts.tolist(), "activation": activation}
