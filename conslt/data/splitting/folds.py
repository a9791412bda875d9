"""The folds of a cross-validation."""

from dataclasses import dataclass, replace

from conslt.data.corpus import Corpus


@dataclass(frozen=True)
class Fold:
    """Indices into a loaded corpus, whose training split has one pair for each reference of a row."""

    number: int  # from 1
    train_indices: list[int]
    dev_indices: list[int]
    held_out_pairs: dict[int, range]  # by the index of each held-out row, the indices of its training pairs

    def select_rows(self, corpus: Corpus) -> Corpus:
        """The corpus of this fold. Its test split is the held-out rows."""
        train = corpus.splits["train"]
        extra_references = [[train.texts[index] for index in indices[1:]] for indices in self.held_out_pairs.values()]
        held_out = train.select_rows([indices[0] for indices in self.held_out_pairs.values()])
        splits = {
            "train": train.select_rows(self.train_indices),
            "dev": corpus.splits["dev"].select_rows(self.dev_indices),
            "test": replace(held_out, extra_references=extra_references if any(extra_references) else None),
        }
        return replace(corpus, splits=splits)
