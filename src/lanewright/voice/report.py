"""What `adapter pairs`, `train`, `load` and `unload` print."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from lanewright.store.runs import Record
from lanewright.voice.stored import as_document

if TYPE_CHECKING:
    from lanewright.voice.pairs.folder import Pairs


def pairs(made: Pairs) -> Record:
    counts = {"examples": len(made.train), "with_context": sum(bool(pair.context) for pair in made.train)}
    counts |= {"prompts": len(made.prompts), "held_out_passages": len(made.held_out)}
    stored: Record = as_document(made.manifest)
    return stored | counts | {"path": str(made.path.absolute()), "digest": made.manifest.digest}


def pairs_lines(made: Record) -> Iterator[str]:
    writer = made["labelled_by"]
    yield f"{made['path']}: {made['examples']:,} examples, {made['with_context']:,} of them with context"
    yield f"  beats      {writer['label']} by {writer['model']}" if writer else "  beats      none: raw continuation"
    if made["rejected"]:
        yield f"  rejected   {', '.join(f'{why} {count:,}' for why, count in made['rejected'].items())}"
    yield f"  held out   {made['held_out_passages']:,} passages, of which {made['prompts']:,} can be prompts"
    yield "  leak gate  pass on the corpus and the pairs; `lanewright adapter leaks` says what it cannot see"


def training_lines(done: Record) -> Iterator[str]:
    evaluations = done["evaluations"]
    best = min(evaluations[1:], key=lambda each: each["held_out_loss"])
    yield f"{done['path']}: held-out loss {evaluations[0]['held_out_loss']:.3f} → {best['held_out_loss']:.3f}"
    yield "    step  held out  training"
    for each in evaluations:
        training = "-" if each["training_loss"] is None else f"{each['training_loss']:.3f}"
        yield f"  {each['step']:6}  {each['held_out_loss']:8.3f}  {training:>8}" + "  lowest" * (each is best)
    yield f"  plot  {done['plot']}"
    yield f"  next  lanewright adapter gate {Path(done['best'])} --lane LANE.yaml"


def change_lines(result: Record) -> Iterator[str]:
    lane, name, loading = result["lane"], result["adapter"], result["action"] == "load"
    if result["outcome"] == "unchanged":
        yield f"{lane} has that adapter already, as {result['model']}; nothing was changed"
        return
    if result["outcome"] == "failed":
        yield f"FAIL  {lane}: {name} was not {result['action']}ed"
        yield f"  {result['cause']}"
        state = "still serves" if result["serving"] else "is not up; see `lanewright status`"
        yield f"  revision {result['revision']} {state}"
    else:
        how = "by a swap of engines" if result["restarted"] else "in the running engine"
        revisions = f"{result['previous_revision']} → {result['revision']}"
        lead = "OVERRIDDEN" if result["reason"] else "PASS"
        yield f"{lead}  {lane}: {name} {result['action']}ed {how}, revision {revisions}"
        for proof in result["proofs"] if loading else ():
            yield from (f"  {proof['status']}  {line}" for line in proof["evidence"].splitlines()[:-1])
        if result["base_moved"] is not None:
            yield f"  the base model's output is {result['base_moved']:.4f} from what it was before"
        if result["reason"]:
            yield f"  warning: it did not pass the gate, and its card says so: {result['card']}"
        yield from [f"  ask for the model {result['model']}"] * loading
    if result["requests_cut"]:
        yield f"  warning: requests that outlasted serve.drain_timeout were cut: {result['requests_cut']}"
