"""The networks of the model benchmark, from torchvision and transformers, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Network:
    build: Callable[[], nn.Module]
    tokens: int = 0
    """The length of a text model's input; 0 for a model of 224 x 224 images."""

    def make_input(self, batch: int, device: torch.device) -> torch.Tensor:
        if self.tokens:
            return torch.randint(30000, (batch, self.tokens), device=device)
        images = torch.randn(batch, 3, 224, 224, device=device)
        return images.contiguous(memory_format=torch.channels_last)

    def make_model(self, device: torch.device) -> nn.Module:
        """In float32 and evaluation mode, with activations of a trained network's size."""
        with device:
            model = self.build()
        for name, parameter in model.named_parameters():
            if not parameter.any():
                # An untrained head of zeros would leave nothing to check.
                parameter.normal_(std=0.02)
            elif name.endswith("bn3.weight"):
                # Small residual branches keep rounding errors from growing with depth.
                parameter.fill_(0.2)
        norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
        model.eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
        if norms:
            for norm in norms:
                norm.train().momentum = 1.0
            model(self.make_input(8, device))
            for norm in norms:
                norm.eval().momentum = 0.1
        return model


def _from_torchvision(name: str) -> Network:
    def build() -> Any:
        import torchvision

        return torchvision.models.get_model(name)

    return Network(build)


class _FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


def _from_transformers(name: str, tokens: int = 0, **settings: Any) -> Network:
    def build() -> nn.Module:
        import transformers

        kind = getattr(transformers, name)
        return _FirstOutput(kind(kind.config_class(**settings)))

    return Network(build, tokens)


NETWORKS = {
    "resnet50": _from_torchvision("resnet50"),
    "mobilenet_v2": _from_torchvision("mobilenet_v2"),
    "vit_b_16": _from_torchvision("vit_b_16"),
    "convnext_tiny": _from_torchvision("convnext_tiny"),
    "efficientnet_b0": _from_torchvision("efficientnet_b0"),
    "bert_base": _from_transformers("BertModel", 128),
    "gpt2": _from_transformers("GPT2LMHeadModel", 512, use_cache=False),
    "transformers_resnet50": _from_transformers("ResNetForImageClassification", num_labels=1000),
}
