import contextlib
import errno
import itertools
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from lanewright.journal import Archive, InputError, Journal, JournalWarning, StoreError
from tests.journal import damage

pytestmark = pytest.mark.filterwarnings("error::lanewright.journal.JournalWarning")

WRITER = """
import itertools, sys
from lanewright.journal import Journal
journal = Journal("Ego", 100, path=sys.argv[1])
for _ in itertools.count():
    print(journal.append([("World", "A wave breaks on the shore.")]).number, flush=True)
    journal.dream(None)
"""


def opened(folder, **options):
    return Journal("Ego", 400, path=folder, **options)


def test_the_files_of_version_1_are_still_read_and_written_alike(tmp_path):
    kept = Path(__file__).with_name("version-1")

    assert damage.live(tmp_path) == opened(kept, read_only=True).render()
    assert damage.contents(tmp_path) == damage.contents(kept)


@pytest.mark.parametrize("name", damage.HARMLESS)
def test_a_file_that_an_editor_saved_reads_like_a_clean_one(tmp_path, name):
    before = damage.live(tmp_path)
    for file in "journal.jsonl", "archive.jsonl":
        damage.spoil(tmp_path, damage.HARMLESS[name], file)

    with opened(tmp_path) as journal:
        assert journal.render() == before
        journal.append([("World", "Dusk.")])

    assert len(opened(tmp_path, read_only=True).life()) == damage.EPOCHS + 1


@pytest.mark.parametrize("name", damage.TORN)
def test_a_torn_last_record_is_set_aside_with_a_warning(tmp_path, name):
    change, left = damage.TORN[name]
    damage.live(tmp_path)
    damage.spoil(tmp_path, change)
    last = (tmp_path / "journal.jsonl").read_bytes().splitlines()[-1]

    with pytest.warns(JournalWarning, match=r"torn; those \d+ bytes"), opened(tmp_path) as journal:
        assert journal.append([("World", "Dusk.")]).number == left + 1

    assert (tmp_path / "journal.jsonl.torn").read_bytes() == last + b"\n"
    with opened(tmp_path) as again:
        assert again.render() == journal.render()


@pytest.mark.parametrize("name", damage.REFUSED)
def test_other_damage_is_refused_by_name_and_nothing_is_touched(tmp_path, name):
    change, message = damage.REFUSED[name]
    damage.live(tmp_path)
    damage.spoil(tmp_path, change)
    before = damage.contents(tmp_path)

    for _ in range(2):  # the first refusal must let go of the lock
        with pytest.raises(StoreError, match=message):
            opened(tmp_path)

    assert damage.contents(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.unlink(), "archive.jsonl: missing"),
        (lambda file: file.write_bytes(file.read_bytes().replace(b"Wave", b"Cave")), "archive.jsonl:3: .* damaged"),
    ],
    ids=["missing", "damaged"],
)
def test_a_life_does_not_go_on_without_its_past(tmp_path, change, message):
    damage.live(tmp_path)
    change(tmp_path / "archive.jsonl")
    before = damage.contents(tmp_path)

    with pytest.raises(StoreError, match=message):
        opened(tmp_path)

    assert damage.contents(tmp_path) == before


def test_a_crash_in_any_write_loses_no_acknowledged_epoch(tmp_path, monkeypatch):
    """Record the writes of a life in order, then open what a crash would leave at points within each."""
    writes, acknowledged, real_write = [], [0], os.write

    def write(descriptor, data):
        [name] = [
            path.name for path in (tmp_path / "life").iterdir() if os.path.samestat(path.stat(), os.fstat(descriptor))
        ]
        writes.append((name, bytes(data), acknowledged[0]))
        return real_write(descriptor, data)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        with opened(tmp_path / "life") as journal:
            for number in range(4):
                acknowledged[0] = journal.append([("World", f"Wave {number}."), ("Ego", "I count it.")]).number
                journal.dream(None, force=True)
    assert len(writes) == 3 + 4 + 2 * 3

    for place, (name, data, count) in enumerate(writes):
        for cut in {0, 1, len(data) // 2, data.index(b"\n") + 1, len(data) - 2, len(data) - 1, len(data)}:
            (folder := tmp_path / f"{place}-{cut}").mkdir()
            for file, part, _ in [*writes[:place], (name, data[:cut], 0)]:
                with (folder / file).open("ab") as out:
                    out.write(part)
            with warnings.catch_warnings(action="ignore"), opened(folder) as again:
                again.dream(None, force=True)
                life = again.life()
                assert len(life) >= count
                assert life == journal.life()[: len(life)]
                assert len(again.archive) == 2 * (len(life) - len(again.epochs))


def test_every_write_is_synced_before_the_next_and_before_it_is_acknowledged(tmp_path, monkeypatch):
    calls = []
    with opened(tmp_path) as journal, monkeypatch.context() as patch:
        for name, real in ("write", os.write), ("fsync", os.fsync):
            patch.setattr(os, name, lambda *given, name=name, real=real: calls.append((name, given[0])) or real(*given))
        for _ in range(2):
            journal.append([("World", "A wave.")])
        journal.dream(None, force=True)

    own, archive = calls[0][1], calls[4][1]
    assert own != archive
    assert calls == [(name, file) for file in (own, own, archive, own) for name in ("write", "fsync")]


def test_a_second_writer_is_refused_until_the_first_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE) as writer:
        try:
            numbers = [int(line) for line in itertools.islice(writer.stdout, 40)]
            with pytest.raises(StoreError, match="another writer"):
                opened(tmp_path)
            assert len(opened(tmp_path, read_only=True).life()) >= 40
        finally:
            writer.kill()
        numbers += map(int, writer.stdout)

    with warnings.catch_warnings(action="ignore"), opened(tmp_path) as journal:
        assert len(journal.life()) - numbers[-1] in (0, 1)
        assert journal.dreams


@contextlib.contextmanager
def full_disk(monkeypatch, after=0):
    """After that many writes, the next one stops half-way."""
    calls, real_write = itertools.count(), os.write

    def write(descriptor, data):
        if next(calls) < after:
            return real_write(descriptor, data)
        real_write(descriptor, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="No space left"):
        patch.setattr(os, "write", write)
        yield


def test_a_full_disk_loses_nothing_and_the_life_goes_on(tmp_path, monkeypatch):
    damage.live(tmp_path)
    with full_disk(monkeypatch):
        opened(tmp_path)

    with opened(tmp_path) as journal:
        before = journal.render()
        with full_disk(monkeypatch):
            journal.append([("World", "Lost.")])
        for writes in 0, 1:
            with full_disk(monkeypatch, after=writes):
                journal.dream(None, force=True)
        assert journal.render() == before
        journal.dream(None, force=True)

    with opened(tmp_path) as again:
        assert (again.render(), len(again.life())) == (journal.render(), damage.EPOCHS)


def test_a_store_that_swallows_writes_is_refused_at_the_start(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="canary record did not read back"):
        patch.setattr(os, "write", lambda _, data: len(data))
        opened(tmp_path)


def test_a_path_that_cannot_be_a_store_is_refused(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(StoreError, match="cannot open"):
        opened(tmp_path / "file")
    with pytest.raises(StoreError, match="not a regular file"):
        Archive(tmp_path)
    with pytest.raises(InputError, match="archive in memory"):
        opened(tmp_path, archive=Archive())


def test_an_append_to_a_deleted_store_is_not_acknowledged(tmp_path):
    with opened(tmp_path / "life") as journal:
        shutil.rmtree(tmp_path / "life")
        with pytest.raises(StoreError, match="deleted or replaced"):
            journal.append([("World", "Dusk.")])


def test_a_reader_changes_nothing_and_cannot_write(tmp_path):
    damage.live(tmp_path)
    damage.spoil(tmp_path, damage.TORN["cut short"][0])
    before = damage.contents(tmp_path)

    reader = opened(tmp_path, read_only=True, system="Other.")

    assert reader.archive.search("wave 1", k=1)[0].text == "Wave 1 breaks on the café."
    with pytest.raises(StoreError, match="read-only"):
        reader.append([("World", "Dusk.")])
    assert damage.contents(tmp_path) == before


def test_another_owner_is_refused_and_new_system_text_is_announced(tmp_path):
    before = damage.live(tmp_path)

    with pytest.raises(StoreError, match="its owner is 'Ego', not 'Shadow'"):
        Journal("Shadow", 400, path=tmp_path)
    with pytest.warns(JournalWarning, match="next prompt is cold"):
        opened(tmp_path, system="Keep the light.").close()

    with opened(tmp_path) as journal:
        assert journal.render() == before.replace("You are Ego.", "Keep the light.")


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_journal_that_is_dropped_unclosed_lets_go_of_its_files(tmp_path):
    opened(tmp_path).append([("World", "Dusk.")])

    with opened(tmp_path) as journal:
        assert len(journal.epochs) == 1


def test_a_note_added_to_a_dropped_epoch_is_no_turn_of_it(tmp_path):
    damage.live(tmp_path)
    with opened(tmp_path) as journal:
        life = journal.life()
        journal.archive.add("note", "It was the second wave.", episode=next(iter(journal.archive)).episode)

    assert journal.life() == opened(tmp_path, read_only=True).life() == life


@pytest.mark.parametrize("lines", [0, 3])
def test_an_archive_that_was_cut_is_restored_from_the_journal(tmp_path, lines):
    def held(journal):
        return [(entry.id, entry.text, entry.speaker, entry.owner) for entry in journal.archive]

    with Journal("Ego", 100, path=tmp_path) as journal:
        for number in range(6):
            journal.append([("World", f"Wave {number} breaks on the long grey shore."), ("Ego", "I count it.")])
            journal.dream(None, force=True)
    assert any(dream.spilled for dream in journal.dreams)
    damage.spoil(tmp_path, lambda data: b"".join(data.splitlines(keepends=True)[:lines]), "archive.jsonl")

    for read_only in True, False:  # the reader must leave the repair to the writer
        with pytest.warns(JournalWarning, match="restored"), opened(tmp_path, read_only=read_only) as again:
            assert held(again) == held(journal)

    assert held(opened(tmp_path, read_only=True)) == held(journal)


@pytest.mark.parametrize("in_place", [False, True])
def test_an_append_to_a_file_that_was_replaced_is_not_acknowledged(tmp_path, in_place):
    file = tmp_path / "journal.jsonl"
    with opened(tmp_path) as journal:
        older = file.read_bytes()
        journal.append([("World", "Dawn.")])
        saved = older if in_place else file.rename(tmp_path / "backup").read_bytes()
        file.write_bytes(saved)

        with pytest.raises(StoreError, match="while open"):
            journal.append([("World", "Dusk.")])

    assert file.read_bytes() == saved


def test_a_life_goes_on_when_the_working_directory_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with opened("life") as journal:
        monkeypatch.chdir("life")
        assert journal.append([("World", "Dusk.")]).number == 1
