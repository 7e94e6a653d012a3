"""Whole networks: small ones of the well-known architectures, and training runs."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

from tests.pytorch.helpers import DEVICE, assert_same, compiled, integers, random

_ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_STAGES = {"hidden_sizes": [16, 32], "depths": [1, 2]}
ARCHITECTURES = {
    "ResNetForImageClassification": {"embedding_size": 8, **_STAGES},
    "MobileNetV2ForImageClassification": {"depth_multiplier": 0.1, "finegrained_output": False},
    "ConvNextForImageClassification": {"num_stages": 2, "layer_scale_init_value": 1.0, **_STAGES},
    "ViTForImageClassification": {"image_size": 32, "patch_size": 8, **_ENCODER},
    "BertModel": {"vocab_size": 50, "intermediate_size": 48, **_ENCODER},
    "GPT2LMHeadModel": {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0, **_ENCODER},
}


def pretend_trained(model, inputs):
    """Random weights alone let a deep network's activations fade to nothing."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(**inputs)
    return model.eval()


@pytest.mark.parametrize(
    ("name", "freeze"),
    [
        pytest.param(name, freeze, marks=[] if freeze != bool(position % 2) else pytest.mark.full)
        for position, name in enumerate(ARCHITECTURES)
        for freeze in (False, True)
    ],
)
@torch.no_grad()
def test_inference_is_one_plan(name, freeze):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**ARCHITECTURES[name])).to(DEVICE)
    if model.main_input_name == "pixel_values":
        side = 64 if "Mobile" in name else 32
        inputs = {"pixel_values": random(4, 3, side, side)}
    else:
        lengths = torch.tensor([[9], [5]], device=DEVICE)
        mask = (torch.arange(9, device=DEVICE) < lengths).long()
        inputs = {"input_ids": integers(50, 2, 9), "attention_mask": mask}
    run, reports = compiled(pretend_trained(model, inputs), freeze=freeze)
    expected = model(**inputs)[0]
    assert_same(run(**inputs)[0], expected, rtol=1e-3, atol=1e-3 * float(expected.std()))
    assert [len(report.plans) for report in reports] == [1]


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


def small_cnn():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        Residual(nn.Conv2d(8, 8, 3, padding=1, groups=2, bias=False), nn.BatchNorm2d(8)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 3),
    )
    images = random(4, 12, 3, 8, 8)
    batches = [batch.contiguous(memory_format=torch.channels_last) for batch in images]
    return model, batches, images.mean((3, 4)).argmax(2)


class SmallTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(11, 16)
        self.positions = nn.Parameter(torch.randn(6, 16))
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(16, 11)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(6))

    def forward(self, ids):
        x = self.layer(self.tokens(ids) + self.positions, self.mask, is_causal=True)
        return self.head(x).mT


def small_transformer():
    ids = integers(11, 4, 8, 6)
    return SmallTransformer(), ids, (ids + 1) % 11


def loss_curve(model, loss_of, batches, targets):
    optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9)
    losses = []
    for step in range(50):
        optimizer.zero_grad()
        loss = loss_of(model, batches[step % len(batches)], targets[step % len(batches)])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


@pytest.mark.parametrize("make", [small_cnn, small_transformer])
def test_training_follows_eagers_loss_curve(make):
    def loss_of(model, batch, target):
        return functional.cross_entropy(model(batch), target)

    model, batches, targets = make()
    twin = copy.deepcopy(model.to(DEVICE))
    run, reports = compiled(loss_of, strict=False)
    expected = loss_curve(model, loss_of, batches, targets)
    assert expected[-4:].mean() < 0.7 * expected[:4].mean()
    assert_same(loss_curve(twin, run, batches, targets), expected, rtol=2e-3, atol=1e-4)
    assert [len(report.plans) for report in reports] == [1, 1]
    left = {leftover.operator for report in reports for leftover in report.leftovers}
    assert left <= {"aten.embedding_dense_backward.default"}
