"""Plots the loss's effect against the size of the training corpus.

python benchmarks/reproduction/size_plot.py docs/corpus-size.png
"""

import sys

from estimates import compare_arms
from matplotlib.figure import Figure
from phoenix_tables import PAPER_BLEU, select_size_arms
from records import RECORDS_DIRECTORY, Records, read_records

ROW_COUNTS = {"10%": 710, "25%": 1774, "50%": 3548, "100%": 7096, "GKSL": 2441}


def plot_loss_effect(records: Records) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    for axes, split in zip(figure.subplots(1, 2, sharex=True, sharey=True), ("dev", "test"), strict=True):
        axes.axhline(0, color="gray", linewidth=0.8)
        for name, _, baseline, with_loss in select_size_arms(records):
            change = compare_arms(baseline, with_loss, split)
            style = {"marker": "s", "color": "C1"} if name == "GKSL" else {"marker": "o", "color": "C0"}
            axes.errorbar(ROW_COUNTS[name], change.difference, change.high - change.difference, capsize=4, **style)
        axes.set(xscale="log", title=split, xlabel="training sentences, and fraction of PHOENIX14T")
        labels = [f"{count:,}\n{name}" for name, count in ROW_COUNTS.items()]
        axes.set_xticks(list(ROW_COUNTS.values()), labels, fontsize="small")
        axes.minorticks_off()
    paper_gain = PAPER_BLEU["token + kl"] - PAPER_BLEU["no loss"]
    axes.plot(ROW_COUNTS["100%"], paper_gain, "k*", markersize=9, label="the paper")
    axes.legend(fontsize="small", loc="upper left")
    figure.axes[0].set_ylabel("change in BLEU-4, with its 95% interval")
    figure.suptitle("The effect of the contrastive loss on compact")
    return figure


if __name__ == "__main__":
    plot_loss_effect(read_records(RECORDS_DIRECTORY)).savefig(sys.argv[1], dpi=110)
