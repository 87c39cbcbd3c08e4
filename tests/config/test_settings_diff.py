from lanewright.config.diff import Change, changes_text, diff, value_text


def test_diff_lists_changed_removed_and_added_settings() -> None:
    found = diff({"slots": 1, "same": 2, "gone": False}, {"new": 0, "same": 2, "slots": 4, "unset": None})
    assert found == [
        Change(setting="slots", baseline=1, candidate=4),
        Change(setting="gone", baseline=False, candidate=None),
        Change(setting="new", baseline=None, candidate=0),
    ]


def test_changes_read_the_same_whether_live_or_stored() -> None:
    found = diff({"slots": 1}, {"slots": 4, "args": ["-a"]})
    assert changes_text(found) == 'slots 1 → 4, args unset → ["-a"]'
    assert changes_text(change.model_dump() for change in found) == changes_text(found)


def test_an_empty_value_stays_visible_and_a_digest_is_shortened() -> None:
    assert value_text("") == '""'
    assert value_text("sha256:" + "a" * 64) == "sha256:" + "a" * 12
