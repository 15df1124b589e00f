"""From sentences to a smaller faiss index, with its recall measured on unseen queries.

Needs ``pip install sentence-transformers faiss-cpu``, and downloads all-MiniLM-L6-v2 (90 MB).
"""

import re
from pydoc_data.topics import topics

import faiss
import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.preprocessing import normalize

import pcr_backend as pcr

# Any text will do. These are sentences from the language reference that comes with Python.
prose = " ".join(" ".join(topics.values()).split())
sentences = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][^.>=]{20,250}\.", prose)))
asked, texts = sentences[::8], [text for i, text in enumerate(sentences) if i % 8]
encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
vectors, queries = encoder.encode(texts), encoder.encode(asked)

# Centring would change the cosines, so the mean stays in.
rule = pcr.rules.Neighbors(recall=0.9, metric="cosine")
pca = pcr.PCA(rule, center=False).fit(vectors).compact()
pcr.save(pca, "search.pcr")  # what a server needs to shorten its queries


def nearest(rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(normalize(rows))
    return index.search(normalize(queries), 10)[1]


found, true = nearest(pca.transform(vectors), pca.transform(queries)), nearest(vectors, queries)
recall = np.mean([np.isin(*pair) for pair in zip(found, true, strict=True)])
print(f"{len(texts)} sentences, from {vectors.shape[1]} dimensions to {pca.n_components_}")
print(f"Recall of the 10 nearest, for {len(asked)} unseen queries: {recall:.3f}")
print(f"Query: {asked[1]}\nBest:  {texts[found[1, 0]]}")
