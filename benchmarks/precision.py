"""Training throughput in bfloat16 and float32, interleaved, on one thread as in a trial. Requires AVX-512 BF16.

python benchmarks/precision.py
"""

import sys
from functools import partial

import torch
from measurement import print_machine_description
from training import measure_interleaved, run_conslt_steps

from conslt.runtime.device import should_use_bfloat16

STEP_COUNT_BY_PRESET = {"demo": 100, "compact": 50, "compact-loss": 50, "cascade": 12}


def main() -> None:
    if not should_use_bfloat16("auto", torch.device("cpu"), width=512):
        sys.exit("This CPU has no native bfloat16.")
    print_machine_description()
    for preset, step_count in STEP_COUNT_BY_PRESET.items():
        workloads = {
            precision: partial(run_conslt_steps, {"train.precision": precision, "train.threads": 1}, preset)
            for precision in ("float32", "bfloat16")
        }
        results = measure_interleaved(workloads, step_count)
        summary = "; ".join(
            f"{precision} {result.rate:,.0f} tokens/s, peak {result.peak_gb:.2f} GB"
            for precision, result in results.items()
        )
        print(f"{preset}: {summary}; {results['bfloat16'].rate / results['float32'].rate:.2f}×")


if __name__ == "__main__":
    main()
