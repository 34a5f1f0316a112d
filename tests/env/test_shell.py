"""es_shell, with commands on its standard input."""

import re
import subprocess

import pytest

from es.compilers.clang.execute import file_text_bytes
from es.env import PassesEnv
from es.env.shell import EnvShell
from tests.dataset_support import install_programs
from tests.support import run


def shell(corpus_path, commands, *flags, **options):
    flags = ["--corpus", corpus_path, "--module=median.cpp", *flags]
    return run("es_shell", *flags, input="\n".join(commands) + "\n", **options)


@pytest.mark.slow
def test_the_command_line_makes_the_object_that_the_shell_reports(corpus_path, toolchain, tmp_path):
    commands = ["action sroa sroa", "back", "random_walk 2", "hill_climb 3", "commandline"]
    *lines, status, command = shell(corpus_path, commands).stdout.splitlines()
    assert "sroa: reward +0, no effect" in lines
    subprocess.run(["/bin/sh", "-c", command], cwd=tmp_path, check=True)
    assert f" {file_text_bytes(tmp_path / 'module.o', toolchain)} bytes against" in status


@pytest.mark.slow
def test_a_mistake_is_explained_and_the_shell_goes_on(corpus_path):
    commands = ["action inlin", "module nowhere", "back 9", "frob", "reward speed", "action keep"]
    done = shell(corpus_path, commands, "--env=inlining", expect=1)
    for message in ("Did you mean inline", "no module", "Cannot undo 9", "frob", "no reward"):
        assert message in done.stderr
    assert "median.cpp, step 1," in done.stdout


@pytest.mark.slow
def test_every_command_works_in_every_environment(started, capsys, tmp_path):
    shell = EnvShell(started)

    def said(command):
        shell.onecmd_plus_hooks(command)
        printed = capsys.readouterr()
        assert (printed.err, shell.failed) == ("", False)
        return printed.out

    name = started.module.name
    assert name in said("modules")
    legal = said("actions").split()
    assert sorted(re.findall(r"(?m)^(\S+) +[-+]\d+$", said("try_all_actions"))) == sorted(legal)
    assert "step 1," in said(f"action {legal[0]}")
    assert "step 2," in said("greedy 1")
    said(f"save {tmp_path / 'states.csv'}")
    assert "step 0," in said("reset")
    assert "step 2," in said(f"load {tmp_path / 'states.csv'}")
    assert said("observation").strip()
    assert said("list_observations").split() == list(started.observations)
    assert "bytes_O0" in said(f"observation sizes {started.observations[0]}")
    assert "ret " in said("observation ir")
    assert said("list_rewards").startswith("bytes ")
    assert [line.split()[0] for line in said("stack").splitlines()] == ["Step", "2", "1"]
    assert "The replay agrees" in said("validate")
    assert "total reward" in said("simplify_stack")
    assert said("reward").startswith("bytes: ")
    assert said("reward 'echo 7 # {output}'").endswith("+0 against a baseline of 7\n")
    assert "has ended" in said("random_walk")
    assert "step 0," in said(f"module {name}")
    shell.env.close()


@pytest.mark.parametrize(
    ("line", "expected"),
    [("action in", ["inline"]), ("module me", ["median.cpp"]), ("try_", ["try_all_actions"])],
)
@pytest.mark.parametrize("kind", ["Inlining"])
def test_tab_completes(started, line, expected):
    text = line.split()[-1]
    found = EnvShell(started).complete(text, line, len(line) - len(text), len(line))
    assert [each.text for each in found] == expected


@pytest.mark.parametrize("kind", ["Passes"])
def test_the_stack_shows_each_reward_and_loses_idle_actions(started, capsys):
    shell = EnvShell(started)
    rewards = [started.step(name)[1] for name in ("sroa", "sroa", "instcombine")]
    shell.onecmd_plus_hooks("stack")
    _, *lines = map(str.split, capsys.readouterr().out.splitlines())
    assert [float(line[2]) for line in lines] == rewards[::-1]
    assert [line[4:] for line in lines] == [[], ["no", "effect"], []]
    shell.onecmd_plus_hooks("simplify_stack")
    assert started.state.actions.count("sroa") == 1
    assert started.total_reward >= sum(rewards)


@pytest.mark.slow
def test_the_shell_lists_data_sets_and_changes_to_one(corpus, tmp_path, monkeypatch, capsys):
    install_programs(tmp_path, monkeypatch)
    first = PassesEnv(corpus)
    first.reset()
    shell = EnvShell(first)
    shell.onecmd_plus_hooks("set_benchmark dataset:nowhere")
    assert "no data set 'nowhere'" in capsys.readouterr().err
    assert shell.env is first
    for command in ("list_datasets", "set_benchmark dataset:sums", "list_rewards", "validate"):
        shell.onecmd_plus_hooks(command)
    printed = capsys.readouterr().out
    assert "dataset:gif, runnable\n" in printed
    assert "dataset:train, a split: leveldb re2 ninja\n" in printed
    assert " runtime " in printed
    assert "the program passes its check" in printed
    assert shell.env.corpus.name == "sums"
    shell.env.close()


@pytest.mark.slow
def test_the_shell_plays_gccs_options(gcc_database, tmp_path, monkeypatch):
    monkeypatch.setenv("ES_INLINER_CACHE", str(tmp_path))
    flags = ["--env=gcc_options", "--corpus", gcc_database, "--module=text.c"]
    done = run("es_shell", *flags, input="action ivopts=0\nobservation\nstack\ncommandline\n")
    assert " -fno-ivopts " in done.stdout.splitlines()[-1]
