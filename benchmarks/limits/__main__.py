"""Try every limit on input, under caps on memory and CPU time. docs/limits.md has the method.

    python -m benchmarks.limits [PATTERN]...

A pattern, such as `lane/*` or `log/gzip-bomb`, picks trials by name. Needs Linux. Exits with 1 on any miss.
"""

import os
import sys
from fnmatch import fnmatch


def main(patterns: list[str]) -> int:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread reserves address space, which the cap would count
    from benchmarks.limits import books, capped, models, servers, settings, texts

    trials = [trial for part in (settings, texts, models, books, servers) for trial in part.TRIALS]
    trials = [trial for trial in trials if any(fnmatch(trial.name, pattern) for pattern in patterns or ["*"])]
    if not trials:
        sys.exit("no trial has such a name")
    print(f"{'trial':32} {'size':>17}  {'must be':8} {'CPU s':>6} {'MiB':>5} {'÷ tenth':>7}")
    misses = 0
    for trial in trials:
        ending = capped.run(trial, trial.size)
        tenth = capped.run(trial, trial.size // 10) if trial.grows and not capped.miss(trial, ending) else None
        why = capped.miss(trial, ending, tenth)
        misses += bool(why)
        size, growth = f"{trial.size:,}" if trial.size else "", f"{capped.growth(ending, tenth):.1f}" if tenth else ""
        print(
            f"{trial.name:32} {size:>17}  {'refused' if trial.says else 'accepted':8} {ending.seconds:6.2f}",
            f"{ending.peak_bytes >> 20:5} {growth:>7}  {f'MISS {why}' if why else 'ok'}",
        )
    print(f"{len(trials)} trials, {misses} missed; {sum(os.times()[:4]):.0f} s of CPU in all")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
