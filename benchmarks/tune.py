"""`tune` on a real llama.cpp, beside an exhaustive grid of its own space, random search and Optuna's default sampler.

    pip install optuna && python -m benchmarks.tune LLAMA_SERVER FOLDER --results FILE

It takes about an hour on one core. The peers boot nothing: they draw from the grid's trials, as many as `tune`
booted. So they meet no noise or drift, and are told which configurations are refused.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import fmean, geometric_mean, stdev

import optuna

from benchmarks.results import Results, add_options, print_heading, print_row
from lanewright import paths
from lanewright.checks.plan import Plan
from lanewright.compare.loop import compare
from lanewright.compare.run import SeriesPlace
from lanewright.compare.tuning import TuneTrial
from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.search.tune.candidates import Candidates
from lanewright.search.tune.checks import GainCheck
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.search import SpeedSearch
from lanewright.search.tune.space import LANE, space_for
from lanewright.search.tune.trial import Trials
from lanewright.servers.device_lease import lease_device
from lanewright.servers.devices import Device
from lanewright.stats.timing import scatter
from lanewright.store.runs import open_store
from tests.support.tuning import SimulatedLab
from tests.support.workbench import SMALL_MODEL

POOR = {"micro_batch_tokens": 16, "flash_attention": False, "prefix_caching": False}
SEEDS, NEAR = range(5), 1.05
GRID_SEED, RETIMING_SEEDS, RETIMED_BEST = 100, (101, 102, 103), 5  # their prompts are none of the searches'
ANCHOR_EVERY, SELF_COMPARISONS = 12, 8
PEER_REPEATS, SIMULATED_TRIES = 20, 200


class Benchmark:
    def __init__(self, options):
        self.options, self.results = options, Results(options)
        self.poor = self.lane("poor", POOR)
        self.candidates = Candidates(load_lane(self.poor), Goal(), Progress())
        self.space = space_for(Goal(), self.candidates.baseline.engine, self.candidates.situation(Device(None, ()), {}))

    def lane(self, name, knobs):
        fields = {"name": name, "engine": "llama.cpp", "model": f"{SMALL_MODEL}:Q8_0"}
        fields |= {"build": {"executable": str(self.options.server.absolute())}, "gate": {"depth": 512}}
        path = self.options.folder / f"{name}.yaml"
        path.write_text(json.dumps(fields | {"knobs": {"max_context": 1024, "threads": 1, **knobs}}))
        return path

    @contextmanager
    def timing(self, seed, *, trades):
        """Yield the lane's own trial, and a function that times a configuration as the search does."""

        def place(changes):
            return SeriesPlace(kind="grid", id=f"grid-{seed}", cell=0, cells=1, set=changes)

        with open_store(paths.home()) as store, lease_device([self.candidates.lane], Progress()) as lease:
            trials = Trials(self.candidates, Goal(seed=seed), Plan(quick=True), lease, store, Progress())
            own = trials.of_the_lane(place([]), 3600, trades=trades)
            yield own, lambda config, bar, priced: trials.of(place(self.space.listed(config)), 3600, bar, priced=priced)

    def grid(self):
        """Boot every configuration, in a random order, and the usual one now and then to show the machine's drift."""
        configs = sorted(self.space.configs() - {LANE}, key=self.space.listed)
        Random(0).shuffle(configs)
        order = []
        for at, config in enumerate(configs[: self.options.most_configs]):
            order += [self.space.usual(), config] if at % ANCHOR_EVERY == 0 else [config]
        names = [f"grid {at}" for at in range(len(order))]
        if all(name in self.results.rows for name in names):
            return self.search([self.trial_in(self.results.rows[name]) for name in ("grid lane", *names)])
        with self.timing(GRID_SEED, trades=True) as (own, timed):
            trials = [self.trial_in(self.results.get("grid lane", lambda: {"trial": own.model_dump()}))]
            for name, config in zip(names, order, strict=True):
                search, trades = self.search(trials), self.space.trades_in(config)
                known = [self.space.trades_in(frozenset(each.set)) for each in trials if each.kl is not None]
                bar = math.inf if config == self.space.usual() else search.bar()
                priced = trades not in known
                row = self.results.get(name, lambda: {"trial": timed(config, bar, priced).model_dump()})  # noqa: B023
                trials.append(self.trial_in(row))
        return self.search(trials)

    def trial_in(self, row):
        return TuneTrial(**row["trial"])

    def search(self, trials):
        return SpeedSearch(self.space, Goal(), self.candidates.lane.gate.slowdown, trials)

    def tune(self, lane, *words):
        command = [sys.executable, "-m", "lanewright", "tune", lane, "--time-limit", "900", "--json", *words]
        started = time.monotonic()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return json.loads(done.stdout) | {"seconds": time.monotonic() - started, "progress": done.stderr}

    def retimed(self, configs):
        """Time these again on other prompts, since the best of many single trials is partly luck."""

        def one_round(seed):
            order = Random(seed).sample(sorted(map(self.space.listed, configs)), len(configs))
            with self.timing(seed, trades=False) as (_, timed):
                return {"seconds": [[each, timed(frozenset(each), math.inf, False).speeds.seconds] for each in order]}

        rounds = [self.results.get(f"retimed {seed}", lambda seed=seed: one_round(seed)) for seed in RETIMING_SEEDS]
        times = [(frozenset(changes), seconds) for each in rounds for changes, seconds in each["seconds"]]
        return {config: geometric_mean(seconds for its, seconds in times if its == config) for config in configs}

    def peers(self, table, boots, seed):
        """Return the mean of what each peer finds, as a multiple of the grid's best, and how often that is near it."""
        found = {"random": [], "optuna": []}
        for repeat in range(seed * PEER_REPEATS, (seed + 1) * PEER_REPEATS):
            drawn = Random(repeat).sample(sorted(table, key=self.space.listed), min(boots, len(table)))
            found["random"].append(min(table[LANE], *(table[config] for config in drawn)))
            study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=repeat))
            study.optimize(lambda trial: table.get(self.suggested(trial), math.inf), n_trials=boots)
            found["optuna"].append(min(table[LANE], study.best_value))
        return found

    def suggested(self, trial):
        config = LANE
        for setting in self.space.settings:
            if not setting.is_part or self.space.has_needs_met(setting, config):
                count = len(setting.options)
                choose = trial.suggest_int if setting.ordered else trial.suggest_categorical
                at = choose(setting.name, *((0, count - 1) if setting.ordered else [list(range(count))]))
                config = self.space.moved(config, setting, setting.options[at])
        return config

    def against_itself(self):
        """Judge the gain of the usual values over themselves, as a confirmation would."""
        launch, plan = (
            self.candidates.launch_of(self.candidates.lane_with([*self.space.usual()])),
            Plan(default_limit=900),
        )
        run = compare(launch, launch, [[GainCheck(Goal(), plan, must_be_faster=True)]], plan, Progress())
        return {"slowdown": run.check("tuned").estimate, "verdict": run.check("tuned").verdict}

    def already_best(self, grid):
        """Simulate a lane on which no setting does anything.

        Its trials scatter as the grid's repeated ones did, and its twins as real ones that are timed side by side.
        """
        anchors = [each for each in grid.searched if frozenset(each.set) == self.space.usual()]
        with open_store(paths.home()) as store:
            samples = [store.samples(each.run) for each in anchors]
        times = [
            [row["reading"]["seconds"] for row in rows if (row["probe"], row["side"]) == ("goal", "candidate")]
            for rows in samples
        ]
        twins = [self.results.get(f"against itself {at}", self.against_itself) for at in range(SELF_COMPARISONS)]
        noise = {
            "wander": stdev(math.log(each.speeds.seconds) for each in anchors),
            "boot": math.sqrt(fmean(math.log1p(each["slowdown"]) ** 2 for each in twins) / 2),
            "request": fmean(scatter([*map(math.log, each)]) for each in times),
        }
        labs = (SimulatedLab(lambda _: 1, seed, **noise) for seed in range(SIMULATED_TRIES))
        records = [lab.tuned(self.space).record() for lab in labs]
        fooled = sum(each.boots["confirmation"] > 0 for each in records)
        return noise | {"fooled": fooled, "claimed": sum(bool(each.run) for each in records)}

    def run(self):
        grid, get = self.grid(), self.results.get
        allowed = [each for each in grid.ranked() if not grid.breaches(each)]
        best = min(grid.levels[each] for each in allowed)
        table = {each: math.exp(grid.levels[each] - best) if each in allowed else math.inf for each in grid.tried}
        fastest = sorted(allowed, key=table.get)[:RETIMED_BEST]
        print(f"The grid has {len(table)} configurations, of which {len(allowed)} pass a trial's checks.")
        print(f"Its best, {', '.join(self.space.listed(fastest[0]))}, is {table[LANE]:.2f} times as fast as the lane.")

        tunes = [
            get(f"tune {seed}", lambda seed=seed: self.tune(self.poor, "--seed", str(seed)))
            for seed in SEEDS[: self.options.seeds]
        ]
        again = self.retimed({*fastest, *(frozenset(each["set"]) for each in tunes)})
        print("\nTimes are multiples of the best's. For the peers: the mean, and the share of searches within 5%.\n")
        print_heading(
            "seed",
            "boots: search + canary",
            "seconds",
            "tune, timed again",
            "tune, in the grid",
            "random",
            "Optuna",
            "changes",
        )
        for seed, found in enumerate(tunes):
            config, boots = frozenset(found["set"]), found["boots"]
            peers = self.peers(table, sum(boots.values()), seed).values()
            print_row(
                *(seed, f"{boots['search']} + {boots['confirmation']}", round(found["seconds"])),
                *(f"{again[config] / min(again.values()):.3f}", f"{table.get(config, math.nan):.3f}"),
                *(f"{fmean(each):.3f}, {fmean(value <= NEAR for value in each):.0%}" for each in peers),
                ", ".join(found["set"]),
            )

        pins = [f"--pin={setting.name}" for setting in self.space.settings]
        quant = get("quant", lambda: self.tune(self.lane("plain", {}), f"--try=model={SMALL_MODEL}:Q4_0", *pins))
        print(f"\nOffered Q4_0, it took {quant['set'] or 'nothing'}, and refused:")
        for each in quant["rejected"]:
            print(f"  {', '.join(each['set'])}, {each['speedup']:.2f} times as fast: {each['reason']}")
        null = get("already best", lambda: self.already_best(grid))
        print(
            f"\nSimulated with deviations of {null['wander']:.1%} for a trial, {null['boot']:.1%} for a twin's boot "
            f"and {null['request']:.1%} for a request, "
            f"{null['fooled']} of {SIMULATED_TRIES} searches had a finalist, and {null['claimed']} claimed a gain."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server", type=Path)
    parser.add_argument("folder", type=Path, help="for the lanes and their runs")
    parser.add_argument("--most-configs", type=int, help="cut the grid short, to try the benchmark out")
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    add_options(parser)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["LANEWRIGHT_HOME"] = str(options.folder / "home")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    Benchmark(options).run()


if __name__ == "__main__":
    main()
