"""Classifies an image with a pretrained ResNet-18, run as one hipDNN plan.

python examples/classify_image.py PHOTO [--check]

It needs torch, transformers (for its model hub client) and pillow, and downloads 47 MB of weights.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

WEIGHTS = "timm/resnet18.a1_in1k"
# timm keeps ImageNet's class names in its package; this model's configuration has the same ones.
LABELS = "microsoft/resnet-50"


class Block(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        shortcut = (nn.Conv2d(channels, width, 1, stride, bias=False), nn.BatchNorm2d(width))
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return functional.relu(y + self.downsample(x))


class ResNet18(nn.Module):
    """Written out, with timm's names, so that the example does not need torchvision."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64, 1), Block(64, 64, 1))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128, 1))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256, 1))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512, 1))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return functional.softmax(self.fc(x.mean((2, 3))), 1)


def read_image(path: Path) -> Tensor:
    """The middle of the picture, upright, scaled and normalised as in training."""
    with Image.open(path) as stored:
        upright = ImageOps.exif_transpose(stored)
    if upright.mode.startswith("I"):
        # Converting 16-bit greys would clip them, not scale them.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    square = ImageOps.fit(upright.convert("RGB"), (235, 235), Image.Resampling.BICUBIC)
    pixels = torch.from_numpy(np.array(ImageOps.crop(square, (6, 6, 5, 5)))) / 255
    pixels = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return pixels[None].permute(0, 3, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify an image with ResNet-18 on hipDNN.")
    parser.add_argument("image", type=Path)
    parser.add_argument("--check", action="store_true", help="compare with eager PyTorch")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        image = read_image(arguments.image).to(device)
    except OSError as error:
        parser.error(f"cannot read {arguments.image} as an image: {error}")

    model = ResNet18().eval().to(device)
    model.load_state_dict(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
    labels = json.loads(Path(hf_hub_download(LABELS, "config.json")).read_bytes())["id2label"]

    options = {"strict": True, "freeze": True, "report": True}
    classify = torch.compile(model, backend="hipdnn", fullgraph=True, options=options)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        probabilities = classify(image)
        if arguments.check:
            torch.testing.assert_close(probabilities, model(image), rtol=1e-3, atol=1e-7)
            print("matches eager PyTorch")
    for probability, index in zip(*probabilities[0].topk(5), strict=True):
        print(f"{probability:6.1%}  {labels[str(int(index))]}")


if __name__ == "__main__":
    main()
