"""Fit a language model's activations from a forward hook, without ever storing them.

Needs ``pip install transformers``, and downloads distilgpt2 (350 MB) on first use.
"""

import re
from pydoc_data.topics import topics

import torch
from transformers import AutoModel, AutoTokenizer

from pcr_backend.torch import PCA

NAME = "distilbert/distilgpt2"
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).to(device)
tokenizer.pad_token = tokenizer.eos_token
prose = " ".join(" ".join(topics.values()).split())
sentences = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][^.>=]{50,90}\.", prose)))[:128]

layer = PCA(64, scale=True)


def collect(module: torch.nn.Module, inputs: tuple, output: torch.Tensor) -> None:
    layer.partial_fit(output, sample_weight=tokens["attention_mask"])


with model.h[2].register_forward_hook(collect), torch.inference_mode():
    for start in range(0, len(sentences), 16):
        tokens = tokenizer(sentences[start : start + 16], padding=True, return_tensors="pt")
        model(**tokens.to(device))

torch.save(layer.state_dict(), "activations.pt")
print(layer, f"keeps {layer.explained_variance_ratio_.sum():.0%} of the standardised variance")
