"""Embeds sentences with all-MiniLM-L6-v2, run as one hipDNN plan, and prints how alike they are.

python examples/embed_sentences.py [SENTENCE ...] [--check]

It needs torch and transformers, and downloads 91 MB of weights.
"""

import argparse

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is napping on a couch.",
    "Interest rates rose again last quarter.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed sentences with MiniLM on hipDNN.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--check", action="store_true", help="compare with eager PyTorch")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModel.from_pretrained(MODEL).eval().to(device)
    tokenize = AutoTokenizer.from_pretrained(MODEL)
    # The model was trained on up to 256 tokens.
    tokens = tokenize(
        arguments.sentences, padding=True, truncation=True, max_length=256, return_tensors="pt"
    ).to(device)

    def embed(ids: Tensor, mask: Tensor) -> Tensor:
        hidden = model(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((hidden * mask[..., None]).sum(1))

    options = {"strict": True, "freeze": True, "report": True}
    compiled = torch.compile(embed, backend="hipdnn", fullgraph=True, options=options)
    with torch.no_grad():
        embeddings = compiled(tokens.input_ids, tokens.attention_mask)
        if arguments.check:
            expected = embed(tokens.input_ids, tokens.attention_mask)
            torch.testing.assert_close(embeddings, expected, rtol=1e-4, atol=1e-5)
            print("matches eager PyTorch")
    for similarities, sentence in zip(embeddings @ embeddings.T, arguments.sentences, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in similarities), "", sentence)


if __name__ == "__main__":
    main()
