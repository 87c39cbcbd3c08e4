import pytest

CONTEXT = {"max_model_len": 8192}
VLLM = [{"id": "chat", "root": "org/model", **CONTEXT}, {"id": "bronte", "parent": "chat", **CONTEXT}, {"id": "big"}]
GATEWAY = [
    {"id": name, "root": name.partition(":")[0], "owned_by": "lanewright", **CONTEXT}
    for name in ("chat", "chat:bronte", "big")
]


def named(stage, field="model"):
    return {asked.voice: asked.body.get(field) for asked in stage.requests}


@pytest.mark.parametrize("models", [VLLM, GATEWAY], ids=["vllm", "gateway"])
def test_each_voice_has_its_model_or_adapter_and_the_narrator_has_the_base(house, stage, models):
    stage.models, adapted = models, models[1]["id"]

    house.live(2, adapter="bronte")
    assert named(stage) == {"Ego": adapted, "Persona": adapted, "Narrator": "chat"}

    house.live(2, "--model", adapted, voices={"Ego": {"model": "big"}})
    assert named(stage) == {"Ego": "big", "Persona": adapted, "Narrator": "chat"}


def test_on_llama_cpp_every_request_states_the_scales_and_the_narrators_are_zero(house, stage):
    stage.models[0]["owned_by"] = "llamacpp"
    files = [{"id": 0, "path": "/a/always.gguf", "scale": 1}, {"id": 1, "path": "/a/bronte.gguf", "scale": 0}]
    stage.pages["/lora-adapters"] = files

    house.live(2, voices={"Ego": {"adapter": "bronte"}})

    scales = {voice: [each["scale"] for each in listed] for voice, listed in named(stage, "lora").items()}
    assert scales == {"Ego": [0, 1], "Persona": [1, 0], "Narrator": [0, 0]}


@pytest.mark.parametrize(
    ("voice", "message"),
    [
        ({"adapter": "bronet"}, "did you mean 'bronte'"),
        ({"adapter": "big"}, "adapter 'big' is not loaded"),
        ({"model": "huge"}, "model 'huge' is not served"),
    ],
)
def test_a_model_or_adapter_that_is_not_there_is_refused_before_any_request(house, stage, voice, message):
    stage.models = GATEWAY

    assert message in house.refused("run", *house.cast(voices={"Persona": voice}))
    assert stage.requests == []
