"""Shrink a sentence model's embeddings, from a DataLoader to a saved layer.

Needs ``pip install transformers``, and downloads all-MiniLM-L6-v2 (90 MB) on first use.
Usage: python embeddings.py [OUTPUT.pt]
"""

import re
import sys
from pydoc_data.topics import topics

import torch
from torch.nn.functional import normalize
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer

from pcr_backend.torch import PCA

NAME = "sentence-transformers/all-MiniLM-L6-v2"
path = sys.argv[1] if len(sys.argv) > 1 else "embedding_pca.pt"
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer, encoder = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).to(device)


@torch.inference_mode()
def embed(texts: list[str]) -> torch.Tensor:
    tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
    states = encoder(**tokens).last_hidden_state
    return normalize((states * tokens.attention_mask[..., None]).sum(dim=1))


# Any text will do. These are sentences from the language reference that comes with Python.
prose = " ".join(" ".join(topics.values()).split())
sentences = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][^.>=]{30,120}\.", prose)))
held_out, training = sentences[::8], [text for i, text in enumerate(sentences) if i % 8]

# The embeddings are never all in memory: each batch is folded into a 384 x 384 matrix.
layer = PCA(0.9).fit(DataLoader(training, batch_size=64, collate_fn=embed))
torch.save(layer.state_dict(), path)
print(f"{len(training)} sentences: {layer}")

# A fresh layer learns its sizes from the file.
loaded = PCA().to(device)
loaded.load_state_dict(torch.load(path, map_location=device))

full = embed(held_out)
small = loaded(full)
nearest = torch.cdist(full, full).topk(2, largest=False).indices[:, 1:]
candidates = torch.cdist(small, small).topk(4, largest=False).indices
found = (candidates == nearest).any(dim=1).float().mean()
print(f"Held-out sentences whose nearest neighbour is still among the first three: {found:.0%}")
