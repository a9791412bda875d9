"""Synthetic gloss sequences, recombined from those of the training split."""

import random
from collections import defaultdict
from collections.abc import Sequence

_GLOSS_DROPOUT = 0.1  # a recognizer omits glosses, too


def recombine_glosses(lines: Sequence[str], row_count: int) -> list[str]:
    """Crossovers of two random lines at a gloss that both contain, with some glosses dropped.

    No result is empty or longer than the longest line. The result for a smaller `row_count` is a prefix.
    """
    generator, rows = random.Random(0), [line.split() for line in lines if line.strip()]
    max_length = max(map(len, rows))
    occurrences = defaultdict(list)
    for row in rows:
        for position, gloss in enumerate(row):
            occurrences[gloss].append((row, position))
    results: list[str] = []
    while len(results) < row_count:
        first = generator.choice(rows)
        first_position = generator.randrange(len(first))
        second, second_position = generator.choice(occurrences[first[first_position]])
        crossover = first[:first_position] + second[second_position:]
        glosses = [gloss for gloss in crossover if generator.random() >= _GLOSS_DROPOUT]
        if 0 < len(glosses) <= max_length:
            results.append(" ".join(glosses))
    return results
