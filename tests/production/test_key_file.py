"""A key file in each state that an editor, a script or Kubernetes leaves it in."""

import os

import pytest

from lanewright.production import key_file
from lanewright.production.own_gateway import _url_if_gateway
from tests.production.rig import Warnings


@pytest.fixture
def file(tmp_path):
    (file := tmp_path / "keys").write_text("first-key\nsecond-key\n")
    return file


@pytest.mark.parametrize("settle_seconds", [0, 3600])
def test_no_part_of_a_half_written_file_is_taken_for_a_key(file, monkeypatch, settle_seconds):
    monkeypatch.setattr(key_file, "SETTLE_SECONDS", settle_seconds)
    keys, whole = key_file.load_keys(file, Warnings()), file.read_text()

    for length in range(len(whole)):
        file.write_text(whole[:length])
        assert set(keys) <= {"first-key", "second-key"}
        assert keys  # one is still required


def test_a_new_key_without_a_line_end_counts_once_the_file_is_at_rest(file, monkeypatch):
    monkeypatch.setattr(key_file, "SETTLE_SECONDS", 3600)
    keys = key_file.load_keys(file, Warnings())
    file.write_text("first-key\nthi")
    assert list(keys) == ["first-key"]

    file.write_text("first-key\nthird-key")
    monkeypatch.setattr(key_file, "SETTLE_SECONDS", 0)

    assert list(keys) == ["first-key", "third-key"]


def test_a_bad_line_is_named_once_and_keeps_no_removed_key_alive(file):
    keys = key_file.load_keys(file, log := Warnings())

    file.write_bytes(b'\xef\xbb\xbf# first-key\r\n\r\n"third-key"\r\nsecond-key\r\n')

    assert list(keys) == list(keys) == ["second-key"]
    assert log.warnings == [f"{file}:3: this holds more than the key; leave out any NAME= and quotes"]


@pytest.mark.parametrize("damage", [os.mkdir, os.mkfifo, lambda path: path.write_bytes(b"first-key\n\xff\0\1\n")])
def test_a_file_that_cannot_be_read_holds_no_keys(file, damage):
    keys = key_file.load_keys(file, Warnings())
    file.unlink()
    damage(file)

    assert list(keys) == []


def test_a_line_in_another_encoding_is_no_key_and_spoils_no_other(file):
    keys = key_file.load_keys(file, log := Warnings())

    file.write_bytes("second-key\nclé\n".encode("cp1252"))

    assert list(keys) == ["second-key"]
    assert f"{file}:2: a key must be ASCII" in log.warnings[0]


def test_a_link_that_is_pointed_at_another_file_is_followed(file):
    (link := file.with_name("link")).symlink_to(file)
    keys = key_file.load_keys(link, Warnings())
    (newer := file.with_name("newer")).write_text("third-key\n")
    link.unlink()
    link.symlink_to(newer)

    assert list(keys) == ["third-key"]


def test_keys_from_a_pipe_are_read_once_and_kept(tmp_path):
    read_end, write_end = os.pipe()
    os.write(write_end, b"first-key\n")
    os.close(write_end)
    keys = key_file.load_keys(tmp_path / f"/dev/fd/{read_end}", Warnings())
    os.close(read_end)

    assert list(keys) == ["first-key"]


@pytest.mark.parametrize(
    ("gateway", "asked", "expected"),
    [
        ("http://0.0.0.0:8080", "http://127.0.0.1:8080", "http://127.0.0.1:8080"),
        ("http://0.0.0.0:8080", "http://localhost:8080", "http://127.0.0.1:8080"),
        ("http://[::1]:8080", "http://localhost:8080", "http://[::1]:8080"),
        ("http://127.0.0.1:80", "http://127.0.0.1", "http://127.0.0.1"),
        ("http://0.0.0.0:8080", "http://203.0.113.7:8080", None),
        ("http://0.0.0.0:8080", "http://[::1]:8080", None),
        ("http://203.0.113.7:8080", "http://localhost:8080", None),
        ("http://127.0.0.1:8080", "http://127.0.0.1.example:8080", None),
        ("http://127.0.0.1:8080", "https://127.0.0.1:8080", None),
    ],
)
def test_only_a_url_that_must_lead_to_the_gateway_is_taken_for_it(gateway, asked, expected):
    assert _url_if_gateway(asked, gateway) == expected
