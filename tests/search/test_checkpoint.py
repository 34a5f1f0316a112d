"""What earlier releases stored. Whole runs of theirs resume in tests/test_stored_files.py."""

from dataclasses import replace

from es.policy.file import short_digest
from es.runs.directory import Checkpoint
from es.search.checkpoint import migrate, migrate_identity
from es.ship.policies import load_policy


def test_a_run_from_the_first_pretrained_policy_resumes_by_the_same_word():
    policy = load_policy("pretrained")
    first = replace(policy, trained_on=replace(policy.trained_on, library_only=False))
    wanted = {"--policy": short_digest(policy), "--levers": ["inlining"], "--allow": []}
    assert migrate_identity({"--policy": short_digest(first)}, wanted) == wanted
    assert migrate_identity({"--policy": "another"}, wanted) != wanted


def test_a_run_from_before_max_options_had_no_such_limit():
    assert migrate_identity({}, {"--policy": "p", "--max_options": 3})["--max_options"] is None


def test_what_was_spent_on_alternatives_is_given_back_once():
    spent = {"thresholds": {"25": [900, {}], "40": [950, {}]}, "unused_options": {"-flto": 800}}
    migrated = migrate(Checkpoint({"compiles": 50, "progress": {"rounds": 2}, **spent}), modules=5)
    assert (migrated.values["compiles"], migrated.values["rounds"]) == (35, 2)
    assert migrate(migrated, modules=5) == migrated
