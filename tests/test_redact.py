import pytest

from lanewright.redact import MASK, Redactor, masked_env, secrets_in


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "VLLM_API_KEY", "apikey", "AWS_SECRET_ACCESS_KEY", "DB_PASSWORD", "GH_PAT", "MY_CREDENTIALS"]
)
def test_a_secret_is_known_by_its_name(name):
    assert masked_env({name: "x"}) == {name: MASK}
    assert "open-sesame" in secrets_in({name: "open-sesame"}, [])


@pytest.mark.parametrize(
    "name", ["Gemma3ForConditionalGeneration", "Qwen2_5_VLForCausalLM_Custom", "SharedStorageConnectorV1Dynamic"]
)
def test_a_class_name_is_no_secret_unless_it_is_given_as_one(name):
    assert name not in secrets_in({"WORKER": name}, ["--hf-overrides", f'{{"as": ["{name}"]}}'])
    assert name in secrets_in({"API_KEY": name}, [])
    assert masked_env({"WORKER": "Xk3ForbQ9zLw2mTv8RaPd7NcYe"}) == {"WORKER": MASK}


def test_ordinary_settings_stay_visible():
    env = {
        "SERVED": "qwen3-coder-30b-a3b-instruct",
        "TOKENIZERS_PARALLELISM": "false",
        "VLLM_MAX_NUM_BATCHED_TOKENS": "8192",
        "LD_LIBRARY_PATH": "/usr/local/cuda-12.9/lib64/and/some/more",
        "CUDA_VISIBLE_DEVICES": "GPU-8f6e1c2a-0b1d-4c3e-9a7f-123456789abc",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    }
    args = ["--max-num-batched-tokens", "8192", "--long-prefill-token-threshold", "4096", "--temp=0.5"]

    assert masked_env(env) == env
    assert secrets_in(env, args) == secrets_in({}, [])


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "open-sesame"],
        ["--api-key", "another-one", "open-sesame", "--x"],
        ["--api_key=open-sesame"],
        ["-hft", "open-sesame"],
        ["-e", "HF_TOKEN=open-sesame"],
        ["--env=HF_TOKEN=open-sesame"],
        ["sh", "-c", "HF_TOKEN=open-sesame vllm serve"],
        ["curl -H 'Authorization: Bearer open-sesame' localhost"],
        ["curl -u admin:open-sesame localhost"],
        ["--config", '{"api_key": "open-sesame"}'],
        ["ValueError: bad ['--api-key', 'open-sesame']"],
        ["settings: {'api_key': ['open-sesame']}"],
        ["https://me:open-sesame@example.org"],
    ],
)
def test_a_secret_in_a_command_is_masked(words):
    assert "open-sesame" not in Redactor(secrets_in({}, words)).text("it said open-sesame")


@pytest.mark.parametrize(
    "env",
    [
        {"HF_TOKEN_READ": "open-sesame"},
        {"OTEL_HEADERS": "Authorization=Bearer open-sesame"},
        {"REDIS": "host=x password=open-sesame"},
        {"STORAGE": "Name=x;AccountKey=open-sesame;Suffix=y"},
        {"WEIGHTS": "https://example.org/m?sig=open-sesame&v=1"},
    ],
)
def test_a_secret_inside_a_value_is_masked(env):
    assert "open-sesame" not in str(Redactor(secrets_in(env, [])).data(env))


def test_a_weak_secret_does_not_corrupt_evidence_or_the_verdict():
    redactor = Redactor(secrets_in({"A_KEY": "llama", "B_KEY": "pass", "DOCKER_HOST": "ssh://ubuntu@box"}, []))
    record = {"verdict": "pass", "evidence": "llama_context: /home/ubuntu, key llama"}

    assert redactor.data(record) == {"verdict": "pass", "evidence": "llama_context: /home/ubuntu, key ***"}


def test_a_chain_of_assignments_gives_no_more_than_a_few_copies_of_itself():
    text = "a=key=" * 2000 + "x"

    assert sum(map(len, secrets_in({"A": text}, []) - secrets_in({}, []))) < 10 * len(text)
    assert "open-sesame" in secrets_in({}, ["a=1," * 500 + "token=open-sesame"])
