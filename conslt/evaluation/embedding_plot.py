"""The paper's Figure 1: a t-SNE of word embeddings."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch import Tensor

from conslt.evaluation.embedding_geometry import compute_embedding_geometry

_MAX_WORD_COUNT = 3000
_PERPLEXITY = 30
_TOTAL_MARKER_AREA = 2500  # in square points


def plot_embeddings(embeddings_by_model: Mapping[str, Tensor], data_label: str = "") -> Figure:
    """A panel for each model. Its embeddings are ordered by descending word frequency."""
    figure = Figure(figsize=(3.1 * len(embeddings_by_model) + 0.6, 3.3), layout="constrained")
    panels = figure.subplots(1, len(embeddings_by_model), squeeze=False)[0]
    for axes, (name, embeddings) in zip(panels, embeddings_by_model.items(), strict=True):
        geometry, vectors = compute_embedding_geometry(embeddings), embeddings[:_MAX_WORD_COUNT].numpy()
        points = vectors[:, :2]
        if len(vectors) > 3:
            points = TSNE(perplexity=min(_PERPLEXITY, (len(vectors) - 1) / 3), random_state=0).fit_transform(vectors)
        ranks = np.arange(len(vectors), 0, -1)  # frequent words are drawn last, on top
        size = np.clip(_TOTAL_MARKER_AREA / len(vectors), 3, 30)
        markers = axes.scatter(
            *points[::-1].T, c=ranks, s=size, norm=LogNorm(), cmap="viridis", linewidths=0, rasterized=True
        )
        axes.set(xticks=[], yticks=[])
        axes.set_title(
            f"{name}\nmean cosine {geometry['mean_cosine']:.2f}, effective rank {geometry['effective_rank']:.0f}",
            fontsize="medium",
            parse_math=False,
        )
    figure.colorbar(markers, ax=panels, label="rank of the word by frequency", shrink=0.8)
    if data_label:
        figure.suptitle(f"t-SNE of the word embeddings: {data_label}", parse_math=False)
    return figure
