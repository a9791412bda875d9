"""A learned metric: the similarity of sentence embeddings. It needs the extra `pretrained`.

conslt train --out semantic --set metrics.similarity.class_path=examples.embedding_similarity:EmbeddingSimilarity
"""

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

BATCH_SIZE = 64


class EmbeddingSimilarity:
    """The mean cosine, times 100, between the embeddings of each hypothesis and its reference."""

    def __init__(self, model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2") -> None:
        self.tokenizer, self.model = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model).eval()

    def __call__(self, hypotheses: list[str], references: list[str]) -> float:
        return (
            100 * F.cosine_similarity(self.embed_sentences(hypotheses), self.embed_sentences(references)).mean().item()
        )

    @torch.inference_mode()
    def embed_sentences(self, sentences: list[str]) -> torch.Tensor:
        embeddings = []
        for start in range(0, len(sentences), BATCH_SIZE):
            inputs = self.tokenizer(
                sentences[start : start + BATCH_SIZE], padding=True, truncation=True, return_tensors="pt"
            )
            embeddings.append((self.model(**inputs).last_hidden_state * inputs.attention_mask[:, :, None]).sum(1))
        return torch.cat(embeddings)
