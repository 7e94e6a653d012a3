"""The model examples, with their pretrained weights."""

import runpy
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
from matplotlib import cbook
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, model, arguments, monkeypatch, capsys):
    try:
        huggingface_hub.hf_hub_download(model, "config.json")
    except huggingface_hub.errors.LocalEntryNotFoundError:
        pytest.skip(f"{model} is not in the cache, and the model hub cannot be reached")
    monkeypatch.setattr(sys, "argv", [name, *arguments, "--check"])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    output, report = capsys.readouterr()
    assert "1 plan(s)" in report
    verdict, *lines = output.splitlines()
    assert verdict == "matches eager PyTorch"
    return lines


def portrait():
    return str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))


def test_classifying_a_photograph(monkeypatch, capsys):
    model = "timm/resnet18.a1_in1k"
    lines = run_example("classify_image.py", model, [portrait()], monkeypatch, capsys)
    assert "military uniform" in " ".join(lines)


def test_a_camera_s_sideways_picture_is_read_upright(tmp_path):
    read_image = runpy.run_path(str(EXAMPLES / "classify_image.py"))["read_image"]
    tags = Image.Exif()
    tags[0x0112] = 6
    with Image.open(portrait()) as picture:
        sideways = picture.transpose(Image.Transpose.ROTATE_90).convert("RGBA")
    sideways.save(tmp_path / "sideways.png", exif=tags)
    assert torch.equal(read_image(tmp_path / "sideways.png"), read_image(portrait()))


def test_embedding_sentences(monkeypatch, capsys):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    lines = run_example("embed_sentences.py", model, [], monkeypatch, capsys)
    itself, paraphrase, unrelated = map(float, lines[0].split()[:3])
    assert itself == 1
    assert paraphrase > 0.5 > 0.2 > unrelated
