from lanewright.psyche import runs
from lanewright.psyche.meter import UNKNOWN_CACHE
from lanewright.psyche.record import open_record
from tests.psyche.house import events, inject


def test_telemetry_is_the_servers_own_count_for_each_voice_and_epoch(house, stage):
    house.live(1, "--past", house.past("past.jsonl", "Osric hides a brass compass."), budget_tokens=500)
    inject("Osric's brass compass")
    run = house.json("resume", "--epochs", 1)

    rows = {(row["epoch"], row["voice"]): row for row in house.json("show")["telemetry"]}

    dream, first, second = stage.asked(voice="Ego")
    assert (rows[1, "Ego"]["dreams"], rows[1, "Ego"]["requests"], rows[1, "Ego"]["reminiscences"]) == (1, 2, 0)
    assert rows[1, "Ego"]["prompt_tokens"] == len(dream.text) // 4 + len(first.text) // 4
    assert rows[2, "Ego"]["output_tokens"] == len(second.reply.split())
    assert rows[2, "Ego"]["cached_tokens"] == len(first.text.partition("\n## Now")[0]) // 4
    assert rows[2, "Ego"]["reminiscences"] == second.memories.count("(my memory)") > 0
    assert rows[2, "Ego"]["kv_usage"] is None
    assert run["prompt_tokens"] == sum(len(asked.text) // 4 for asked in stage.requests)
    assert run["warm_share"] == sum(row["cached_tokens"] for row in rows.values()) / run["prompt_tokens"]


def test_unknown_cached_tokens_are_told_at_once_and_never_counted_as_zero(house, stage):
    def script(_):
        with open_record(runs.find("last")) as record:
            warned.append(runs.summary(record)["warnings"])

    stage.reports_cached, stage.script, warned = False, script, []

    done = house.call("run", "--epochs", 1, *house.cast())

    assert warned == [[], [UNKNOWN_CACHE]]
    assert "--enable-prompt-tokens-details" in done.stderr
    assert "warm share unknown" in " ".join(done.stdout.split())
    run = house.json("show")
    assert {run["warm_share"], run["cached_tokens"], *(row["cached_tokens"] for row in run["telemetry"])} == {None}


def test_a_server_that_counts_no_prompt_tokens_gives_unknowns(house, stage):
    stage.usage = lambda *_: {"prompt_tokens": 0, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 0}}

    run = house.live(1)

    assert (run["unknown_requests"], run["output_tokens"]) == (2, None)
    assert "voice requests seconds dreams memories 1 Ash" in " ".join(house.call("show").stdout.split())
    assert events()[0]["requests"][0]["output_tokens"] is None


def test_a_lane_that_keeps_no_prefix_is_pointed_out(house, stage):
    seed = ("--past", house.past("past.jsonl", "Rain falls.", epochs=20))
    assert house.live(3, *seed)["warnings"] == []
    stage.caching = False

    run = house.live(3, *seed)

    assert run["warm_share"] == 0
    assert "give it 3 slots" in run["warnings"][0]
