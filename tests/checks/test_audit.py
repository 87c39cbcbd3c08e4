import pytest

from lanewright.compare.single import audit
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.servers.processes.ports import free_port
from lanewright.servers.url import endpoint_at
from tests.support.workbench import named, verdicts

BIG = ("--ctx-size", "8192")


def audited(url, context=None):
    return audit(endpoint_at(url, None, None, context, 60), 10_000, Progress())


@pytest.mark.parametrize("kind", ["", "foreign", "foreign,chat-only"])
def test_a_sound_server_has_no_finding_and_gets_few_requests(bench, kind):
    found = audited(bench.server(kind, *BIG))

    assert (found["verdict"], found["findings"], found["context_tokens"]) == ("pass", [], 8192)
    assert len(bench.requests()) <= 15


@pytest.mark.parametrize(
    ("fault", "check", "severity", "words"),
    [
        ("cold", "prefix_cache", "error", "never hits"),
        ("no-usage-details", "cached_tokens", "warning", "do not report"),
        ("foreign,no-usage", "cached_tokens", "warning", "do not report"),
        ("foreign,no-claim", "context", "warning", "does not say"),
        ("foreign,no-claim,cuts", "truncation", "error", "only 1,300 are read"),
        ("foreign,chat-only,cuts", "truncation", "error", "silently truncated"),
        ("foreign,cuts-quietly", "truncation", "warning", "is forgotten"),
        ("foreign,overflow-cuts", "context", "error", "silently truncated"),
        ("refuses-deep", "truncation", "error", "said to be 8,192"),
        ("empty", "content", "error", "empty or null"),
        ("chat-500", "content", "error", "answered 500"),
        ("foreign,no-claim,404-deep", "truncation", "error", "no deployment"),
        ("never-streams", "streaming", "error", "comes whole"),
        ("nan", "health", "error", "not finite"),
    ],
)
def test_a_fault_is_a_finding_with_a_remedy(bench, fault, check, severity, words):
    found = audited(bench.server(fault, *(("--ctx-size", "20000") if "no-claim" in fault else BIG)))

    finding = named(found["findings"], "check")[check]
    assert (finding["severity"], found["verdict"]) == (severity, "fail" if severity == "error" else "inconclusive")
    assert words in finding["cause"]
    assert finding["remedy"]


def test_a_context_that_is_shorter_than_the_user_expects_fails(bench):
    assert verdicts(audited(bench.server(), context=8192))["truncation"] == "fail"


@pytest.mark.parametrize(
    ("fault", "words"), [("not-openai", "OpenAI-compatible"), ("limited", "limiting requests"), ("never-ready", "503")]
)
def test_a_server_that_cannot_be_audited_gets_a_plain_message(bench, fault, words):
    with pytest.raises(LanewrightError, match=words):
        audited(bench.server(fault))


def test_a_port_with_no_server_gets_a_plain_message():
    with pytest.raises(LanewrightError, match="check the address"):
        audited(f"127.0.0.1:{free_port()}")


def test_the_key_comes_from_the_environment_and_is_never_shown(bench, monkeypatch):
    url = bench.server("", "--api-key", "open-sesame")
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-service")
    without = bench.run("audit", url)
    wrong = bench.run("audit", url, "--api-key-env", "OPENAI_API_KEY", "--json")
    monkeypatch.setenv("LANEWRIGHT_API_KEY", "open-sesame\n")
    right = bench.run("audit", f"{url}/v1/", "--api-key-env", "LANEWRIGHT_API_KEY")

    assert (without.returncode, wrong.returncode, right.returncode) == (2, 2, 0)
    assert "None is not a key" in without.stderr
    assert "LANEWRIGHT_API_KEY" in without.stderr
    assert "Bearer *** is not a key" in wrong.stdout
    assert "another-service" not in wrong.stdout + wrong.stderr
    assert right.stdout.startswith("PASS  chat at")
    assert "sends prompts of about 600" in right.stderr


def test_a_dry_run_sends_nothing(bench):
    assert bench.json("audit", bench.server(), "--dry-run")["sends"]
    assert bench.requests() == []


@pytest.mark.parametrize(
    "url", ["ftp://host", "http://", "http://host:port", "http://[bad", "http://me:pw@host", "h:1?key=x"]
)
def test_a_url_that_cannot_be_used_is_refused_without_quoting_it(url):
    with pytest.raises(LanewrightError) as refusal:
        endpoint_at(url, None, None, None, 60)

    assert "pw" not in str(refusal.value)
    assert "key=x" not in str(refusal.value)


@pytest.mark.parametrize(
    "given", ["host:8000/llm", "http://host:8000/llm/v1/", "HTTP://host:8000/llm/v1/chat/completions"]
)
def test_a_url_may_be_given_as_clients_take_it(given):
    assert endpoint_at(given, None, None, None, 60).url == "http://host:8000/llm"
