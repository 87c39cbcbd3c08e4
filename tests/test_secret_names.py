"""Which variables and flags are secrets, by the names that engines, clouds and databases really use."""

import json

import pytest

from lanewright import redact
from lanewright.importers.lane import import_lane
from lanewright.redact import MASK, Redactor, masked_env, secrets_in

COMMIT = "b968826d9c46dd6066d109eabc6255188de91218"

SECRET_VARIABLES = """
    VLLM_API_KEY LLAMA_API_KEY LANEWRIGHT_API_KEY OPENAI_API_KEY ANTHROPIC_API_KEY NGC_API_KEY WANDB_API_KEY
    LITELLM_MASTER_KEY LITELLM_SALT_KEY WEBUI_SECRET_KEY API_KEYS API_KEY_PROD OPENAI_KEY_2 APIKEY apiKey
    HF_TOKEN HUGGING_FACE_HUB_TOKEN HUGGINGFACEHUB_API_TOKEN HF_TOKEN_READ MODELSCOPE_API_TOKEN GITHUB_TOKEN GH_PAT
    NGROK_AUTHTOKEN VAULT_TOKEN VAULT_SECRET_ID TUNNEL_TOKEN TS_AUTHKEY API_TOKENS CI_JOB_JWT
    AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN S3_SECRET_ACCESS_KEY MINIO_ROOT_PASSWORD
    AZURE_STORAGE_ACCOUNT_KEY AZURE_STORAGE_SAS_TOKEN AZURE_CLIENT_SECRET GOOGLE_CREDENTIALS REGISTRY_CREDS
    DB_PWD MYSQL_PWD ORACLE_PWD DBPWD dbPwd DB_PW DB_PASS DBPASS DB_PASSWD PGPASSWORD POSTGRES_PASSWORD
    MSSQL_SA_PASSWORD REDIS_PASSWORD REDISCLI_AUTH NEO4J_AUTH RABBITMQ_DEFAULT_PASS RABBITMQ_ERLANG_COOKIE
    DB_PASSWORD_USER REDIS_PASSWORD_CACHE SSHPASS SSL_KEY_PASSWORD GPG_PASSPHRASE SECRET_KEY_BASE JWT_SECRET
    SENTRY_DSN SLACK_WEBHOOK_URL DOCKER_AUTH_CONFIG WIREGUARD_PSK MYSECRETVALUE PASSWORDHASH NEW_TOKEN SSH_HOST_KEY
"""
ORDINARY_VARIABLES = f"""
    TIKTOKEN_ENCODINGS_BASE=/models/encodings TIKTOKEN_ENCODINGS_BASE=encodings TIKTOKEN_CACHE_DIR=/cache/tiktoken
    TIKTOKEN_RS_CACHE_DIR=harmony TOKENIZERS_PARALLELISM=false TOKENIZER=Qwen/Qwen3-8B TOKENIZER_MODE=mistral
    MAX_TOKENS=4096 MAX_TOTAL_TOKENS=8192 MAX_NEW_TOKEN=1024 VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE=163840
    VLLM_TOKEN_BUDGET=2048 EOS_TOKEN=<|im_end|> STOP_TOKEN_IDS=151645,151643 COST_PER_TOKEN=0.00002 TOKEN_TTL=3600
    HF_HOME=/data/hf HF_HUB_DISABLE_IMPLICIT_TOKEN=1 HF_TOKEN_PATH=/run/hf/token USE_AUTH_TOKEN=true
    LLAMA_ARG_API_KEY_FILE=keys.txt LLAMA_ARG_SSL_KEY_FILE=/certs/server.key LLAMA_ARG_CORS_CREDENTIALS=1
    SSL_KEY=/certs/server.key TLS_KEYFILE=server.key SSH_KEY=~/.ssh/id_ed25519 SSLKEYLOGFILE=/tmp/keys.log
    SSH_AUTH_SOCK=/tmp/ssh-AbC123/agent.77 GOOGLE_APPLICATION_CREDENTIALS=/secrets/Account.json
    AWS_SHARED_CREDENTIALS_FILE=/root/.aws/credentials AWS_WEB_IDENTITY_TOKEN_FILE=/var/run/eks/token
    AWS_REGION=eu-west-1 POSTGRES_PASSWORD_FILE=/run/secrets/db POSTGRES_HOST_AUTH_METHOD=trust PGPASSFILE=pgpass
    DB_PASSWORD=/run/secrets/db SECRETS_DIR=secrets TLS_SECRET_NAME=chat-tls PASSWORD_MIN_LENGTH=1024
    AUTH_TYPE=oidc OAUTH_TOKEN_URL=https://login.example/token KEYCLOAK_REALM=staff CACHE_KEY=nightly
    PWD=/home/Ada/Lanes OLDPWD=/srv/lanes NO_PROXY=localhost PROXY_BYPASS=localhost MONKEY=patched
    MODEL_REVISION={COMMIT} VLLM_PRECOMPILED_WHEEL_COMMIT={COMMIT}
"""
SECRET_FLAGS = "--api-key --api_key --hf-token -hft --admin-api-key --db-pwd --password --requirepass --client-secret"
ORDINARY_FLAGS = f"""
    --tokenizer Qwen/Qwen3-8B
    --max-num-batched-tokens 8192
    --long-prefill-token-threshold 4096
    --revision={COMMIT} --tokenizer-revision {COMMIT}
    --ssl-keyfile /certs/server.key
    --ssl-key-file server.key
    --api-key-file keys.txt
    --allow-credentials Qwen/Qwen3-8B
    --override-kv tokenizer.ggml.add_bos_token=bool:false
    --override-kv llama.attention.key_length=int:128
    --hf-overrides {{"num_experts_per_token":1024,"eos_token":"<|im_end|>"}}
    --compilation-config.pass_config.fi_allreduce_fusion_max_size_mb 1024
    -e TIKTOKEN_ENCODINGS_BASE=/encodings -e PWD=/srv/lanes
"""


@pytest.mark.parametrize("name", SECRET_VARIABLES.split())
def test_a_secret_variable_is_masked(name):
    assert masked_env({name: "hunter2"}) == {name: MASK}
    assert "hunter2" in secrets_in({name: "hunter2"}, [])
    assert "hunter2" in secrets_in({}, ["-e", f"{name}=hunter2"])


@pytest.mark.parametrize("setting", ORDINARY_VARIABLES.split())
def test_an_ordinary_variable_keeps_its_value(setting):
    env = dict([setting.split("=", 1)])

    assert Redactor(secrets_in(env, [])).data(masked_env(env)) == env


@pytest.mark.parametrize("flag", SECRET_FLAGS.split())
def test_a_secret_flag_is_masked(flag):
    assert "hunter2" in secrets_in({}, [flag, "hunter2"]) & secrets_in({}, [f"{flag}=hunter2"])


@pytest.mark.parametrize("line", ORDINARY_FLAGS.strip().splitlines())
def test_an_ordinary_flag_keeps_its_value(line):
    assert Redactor(secrets_in({}, line.split())).data(line.split()) == line.split()


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("AWS_SECRET_ACCESS_KEY", "/alrXUtnFEMI/K7MDENG/bPxRfiCY", "/alrXUtnFEMI/K7MDENG/bPxRfiCY"),
        ("DB_PWD", "/not/a.path", "/not/a.path"),
        ("ODBC", "Server=db;UID=sa;PWD=hunter2", "hunter2"),
        ("DATABASE_URL", "postgres://app:hunter2@db/app", "hunter2"),
        ("HF_TOKEN_PATH", "hf_AbCdEfGh123456", "hf_AbCdEfGh123456"),
        ("MODEL", "hf_AbCdEfGh123456", "hf_AbCdEfGh123456"),
        ("UNTOLD", COMMIT, COMMIT),
    ],
)
def test_a_secret_that_looks_like_something_else_is_masked(name, value, secret):
    assert secret in secrets_in({name: value}, [])


def test_import_keeps_a_folder_and_leaves_out_a_password(tmp_path):
    command = "TIKTOKEN_ENCODINGS_BASE=/models/encodings DB_PWD=hunter2 vllm serve openai/gpt-oss-20b"

    imported = import_lane(f"{command} --tokenizer-revision={COMMIT}", "start.sh", tmp_path)

    assert imported.lane["env"] == {"TIKTOKEN_ENCODINGS_BASE": "/models/encodings", "DB_PWD": "${DB_PWD}"}
    assert COMMIT in json.dumps(imported.lane)
    assert "hunter2" not in imported.as_yaml()


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (MASK, "/models/encodings", True),
        (["--db-pwd", "hunter2"], ["--db-pwd", MASK], True),
        (f"docker run -e A={MASK} [x]", "docker run -e A=/a [x]", True),
        (f"docker run -e A={MASK} old", "docker run -e A=/a new", False),
        (["--a", MASK], ["--b", "1"], False),
        (["--a", MASK], ["--a"], False),
        ("*", "anything", False),
        (MASK, None, False),
    ],
)
def test_a_setting_is_the_same_whichever_side_was_masked(one, other, same):
    assert redact.same_but_for_masks(one, other) == redact.same_but_for_masks(other, one) == same
