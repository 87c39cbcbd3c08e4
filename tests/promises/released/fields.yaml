# Each JSON field that the released docs/reference/output.md names, by command, with its type.
# `any` is a value of the user's, or one whose type the page leaves open. A null fits every type.

error:
  error: {what: text, where: text, remedy: text}

run:
  <<: &run
    {id: text, kind: text, lane: text, started: text, state: text, error: text, verdict: text, warnings: list,
     logs: list, plan: object, series: object, matrix: object, gate: object, shape: object, schedule: text,
     figures: object, baseline: object, candidate: object, changes: list, proofs: list, baseline_proofs: list,
     checks: list, gains: list, timing: {wall_seconds: number, engine_seconds: number}}
  changes: &changes [{setting: text, baseline: any, candidate: any}]
  proofs: &proofs
    - {knob: text, requested: any, emitted: text, observed: any, status: text, evidence: text, remedy: text}
  baseline_proofs: *proofs
  checks: &checks
    - &check {name: text, verdict: text, summary: text, evidence: text, remedy: text,
              estimate: number, low: number, high: number, margin: number, samples: number}
  gains: [{name: text, unit: text, baseline: number, candidate: number, ratio: number, low: number, high: number}]
  figures:
    recall_by_depth: &sides {baseline: any, candidate: any}
    recall_by_kind: *sides
    speed_by_depth: *sides
    load: *sides
  plan: {quick: boolean}
  baseline: &side
    <<: &launch {argv: list, env: object, stop: any, build: object, model: object, knobs: object, knob_digests: object}
    file: text
    settings: object
  candidate: *side

runs --samples:
  samples: [{probe: text, trial: number, side: text, at: text, reading: any}]

runs:
  runs: [*run]

canary --matrix:
  <<: *run
  series: {kind: text, id: text, cell: number, cells: number, set: list}
  matrix:
    cells:
      - {set: list, run: text, verdict: text, error: text, decided_by: list,
         slowdown: object, distance: object, recall_drop: object, kv_memory_gain: any}
    interactions: [{set: list, kind: text, summary: text}]
    left_out: [{set: list, error: text}]

# Measuring and diagnosing

calibrate:
  lane: text
  verdict: text
  gate: object
  noise:
    - {setting: text, check: text, samples: number, deviation: number, against_itself: list, margin: number,
       smallest_caught: number, suggested_margin: number, smallest_caught_if_suggested: number}
  cells: [{role: text, summary: text, run: text, losses: object, caught_by: list}]
  warnings: list

ceiling:
  verdict: text
  lane: text
  context_tokens: number
  ceiling_tokens: number
  failure: object
  recommended_context_tokens: number
  confirmed: boolean
  checks: *checks
  attempts:
    - {prompt_tokens: number, outcome: text, summary: text, evidence: text, remedy: text, near_misses: list,
       latency_seconds: number}
  warnings: list

bench: {verdict: text, probe: text, lane: text, url: text, checks: *checks, figures: object, warnings: list}

report: {id: text, verdict: text, path: text, markdown: text}

render: {<<: *launch, warnings: list}

knobs:
  knobs: [{engine: text, knob: text, summary: text, values: text, flag: text}]

import: {lane: object, warnings: list}

explain:
  verdict: text
  log: text
  engine: text
  lane: text
  proofs: *proofs
  findings:
    - {severity: text, line: text, line_number: number, line_stamp: text, count: number, cause: text, remedy: text}

audit:
  verdict: text
  url: text
  model: text
  engine: text
  context_tokens: number
  checks: *checks
  sends: list
  findings: [{severity: text, check: text, cause: text, evidence: text, remedy: text}]

checkpoint diff:
  verdict: text
  baseline: object
  candidate: object
  findings: [{severity: text, kind: text, cause: text, remedy: text, names: list}]
  families: [{family: text, same: boolean, baseline: object, candidate: object}]
  ignore: {added: list, removed: list}
  config: list
  tokenizer: list
  template: list
  scanned_bytes: number

# Upkeep

doctor:
  {verdict: text, findings: [{severity: text, cause: text, remedy: text}], version: text, python: text, platform: text,
   cpu: object, gpus: list, home: object, cache: object, builds: list, default_builds: list, extras: object,
   store: object, serve: object, psyches: object, lanes: list}

disk:
  verdict: text
  cache: text
  home: text
  size_bytes: number
  unneeded_bytes: number
  freed_bytes: number
  items:
    - {kind: text, name: text, path: text, size_bytes: number, last_used: text, state: text, needed_by: list,
       reason: text}
  warnings: list

# Production

status:
  supervisor: {url: text, pid: number}
  lanes:
    - {lane: text, state: text, cause: text, changing: boolean, revision: number, run: text, file: text, engine: text,
       build: object, model: object, aliases: list, healthy: boolean, restarts: number, requests_in_flight: number,
       requests_waiting: number, process: {pid: number, port: number, started: text, log: text}, proofs: *proofs,
       warnings: list}

start: &start {lane: text, state: text, cause: text, requests_cut: number, warnings: list}

stop: *start

promote: &proven_promotion
  <<: &promotion
    {lane: text, action: text, outcome: text, previous_revision: number, revision: number, run: text, reason: text,
     changes: *changes, cause: text, serving: boolean, requests_cut: number, proofs: list, warnings: list}
  proofs: *proofs

rollback: *proven_promotion

promote --emit: {lane: text, run: text, reason: text, changes: *changes, form: text, text: text, warnings: list}

history:
  lane: text
  history:
    - {at: text, action: text, outcome: text, revision: number, run: text, reason: text, changes: *changes, cause: text}

park: &parked
  {run: text, lane: text, verdict: text, changes: *changes, gains: list, at: text, reason: text, until: list,
   due: list, retries: list, error: text, warnings: list}

parked:
  parked: [{<<: *parked, retries: [{run: text, verdict: text, started: text}]}]

drift:
  verdict: text
  lanes:
    - lane: text
      verdict: text
      revision: number
      state: text
      differences: [{kind: text, setting: text, declared: any, promoted: any, running: any, cause: text, remedy: text}]
      unknown: [{setting: text, remedy: text}]

plan:
  verdict: text
  devices: [{device: text, verdict: text, total_bytes: number, needed_bytes: number, lanes: list, remedy: text}]
  lanes:
    - lane: text
      engine: text
      group: text
      weights_bytes: number
      layers: object
      context_tokens: number
      resident_bytes: object
      measured: {at: text, pool_bytes: number, pool_tokens: number}
      warnings: list
      caches:
        - {dtype: text, token_bytes: number, request_bytes: number, pool_bytes: number, pool_tokens: number,
           concurrency: number, most_concurrency: number}

kube manifests: {manifests: list, warnings: list}

kube canary: {canary: text, promotion: {state: text, message: text}, patch: text}  # beside a run's fields

kube promote: {<<: *promotion, patch: text}

# Psyches

psyche run: &psyche
  <<: &counts
    {epochs: number, past_epochs: number, dreams: number, crossings: number, reminiscences: number, silences: number,
     requests: number}
  id: text
  state: text
  cause: text
  names: list
  lane: text
  url: text
  until_epoch: number
  cast: object
  waiting: list
  warnings: list
  warm_share: number
  cached_tokens: number
  prompt_tokens: number
  lives: [*counts]
  situations: object
  refused_drafts: object
  kv_usage_source: text

psyche resume: *psyche

psyche stop: *psyche

psyche show:
  <<: *psyche
  telemetry:
    - {epoch: number, life: text, voice: text, prompt_tokens: number, cached_tokens: number, output_tokens: number,
       request_seconds: number, first_token_seconds: number, dreams: number, reminiscences: number, kv_usage: number}

psyche list:
  runs:
    - {id: text, started: text, state: text, cause: text, names: list, lane: text, url: text, epochs: number,
       dreams: number, crossings: number, warm_share: number}

# Corpora and adapters

corpus build:
  verdict: text
  path: text
  digest: text
  alphabet: text
  warnings: list
  works:
    - {id: text, title: text, author: text, rights: text, source: object, split: text, chapters: number, words: number,
       held_out_chapters: list, removed_words: object}

corpus verify: {verdict: text, path: text, digest: text, checks: [{name: text, verdict: text, summary: text, remedy: text}]}

adapter rename:
  {verdict: text, path: text, digest: text, map: text, copies: number, seed: number, names: object,
   replacements: number, review: list, leak_gate: object}

adapter leaks:
  verdict: text
  watched: number
  leaks: [{name: text, count: number, where: text, excerpt: text}]
  control: object
  blind_spots: list

adapter pairs:
  {path: text, digest: text, examples: number, with_context: number, prompts: number, held_out_passages: number,
   rejected: any, labelled_by: any, corpus: object, settings: object}

adapter train: {path: text, checkpoints: list, best: text, plot: text, resumed_after_step: number}

adapter gate:
  verdict: text
  runs:
    - <<: *run
      adapter: {name: text, path: text, digest: text}
      axes: {voice: text, not_copied: text, no_damage: text}
      checks: [{<<: *check, axis: text, smallest_effect: number}]
      frozen:
        {candidate_digests: list, pairs_digest: text, corpus_digest: text, sampling: object, requests: list, digest: text}
      matches: [{sample: number, words: number, text: text, source: text}]
      side_by_side: [{id: text, prompt: text, baseline: &sample {text: text, faults: list}, candidate: *sample, author: *sample}]

adapter export: &export
  {lane: text, adapter: text, run: text, reason: text, digest: text, path: text, file_digest: text, card: text}

adapter load: &load {<<: [*promotion, *export], model: text, restarted: boolean, base_moved: number}

adapter unload: *load

adapter card:
  {name: text, path: text, digest: text, base: any, rank: number, training: any, gates: list, loads: list, exports: list}
