import json
import subprocess
import sys

import pytest

from es.compilers.clang.option_table import OPTIONS
from es.compilers.clang.options import (
    TABLE,
    compile_flags,
    is_table_word,
    linker_flags,
)
from es.policy import option_prior
from es.policy.options import CONSENT, Hazard, LinkerKind, target_family

EVERY_STEP = {
    "linker-O": "2",
    "link-pipeline": "lto+Oz",
    "tail-merge-size": "2",
    "link-inline-threshold": "30",
    "inline-threshold": "-7",
    "level": "Os",
}
M4 = "thumbv7em-unknown-none-eabi"


def names(options):
    return {option.name for option in options}


@pytest.mark.parametrize(
    "options",
    [
        {"load": "plugin.so"},
        {"tail-merge-size": 2},
        {"tail-merge-size": "2 -load=plugin.so"},
        {"tail-merge-size": ["2"]},
        {"link-pipeline": "default<O2>"},
        *(
            {"inline-threshold": v}
            for v in ["", "1 -x", "1\n", "0x1", "07", "\u0663", "2147483648"]
        ),
        {"inline-threshold": "9" * 5000},
        ["inline-threshold"],
    ],
)
def test_nothing_outside_the_table_is_accepted_or_spelt(options):
    for use in (
        TABLE.validated,
        lambda o: compile_flags(o, None),
        lambda o: linker_flags(o, "full"),
    ):
        with pytest.raises(ValueError, match="option") as refusal:
            use(options)
        assert len(str(refusal.value)) < 200


def test_each_option_goes_to_the_step_that_it_acts_in():
    early = ["-mllvm", "-force-remove-attribute=minsize", "-mllvm", "-inline-threshold=-7"]
    assert compile_flags(EVERY_STEP, "full") == early
    assert compile_flags(EVERY_STEP, None) == [*early, "-mllvm", "-tail-merge-size=2"]
    assert linker_flags(EVERY_STEP, None) == ["-O2"]
    words = ["-inline-threshold=-7", "-inline-threshold=30", "-tail-merge-size=2"]
    passed = [f"--plugin-opt={word}" for word in words]
    assert linker_flags(EVERY_STEP, "thin") == [*passed, "-O2"]
    pipeline = "--lto-newpm-passes=lto<O2>,default<Oz>"
    assert linker_flags(EVERY_STEP, "full") == [*passed, "-O2", pipeline]
    assert linker_flags(EVERY_STEP, "full", LinkerKind.GNU) == passed


def test_passes_that_follow_a_pipeline_keep_the_usual_one():
    name = next(name for name in OPTIONS if name.startswith("then-"))
    (flag,) = linker_flags({name: "1"}, "full")
    assert flag == f"--lto-newpm-passes=lto<O2>,{OPTIONS[name].spelling}"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("-mllvm -tail-merge-size=4", "tail-merge-size"),
        ("-Xclang -mllvm -Xclang --tail-merge-size=4", "tail-merge-size"),
        ("-Wl,-mllvm,-inline-threshold=9", "link-inline-threshold"),
        ("-Wl,--gc-sections,-plugin-opt=-inline-threshold=9", "inline-threshold"),
        ("-Xlinker /mllvm:-enable-pre", "enable-pre"),
        ("-mno-outline", "enable-machine-outliner"),
        ("-fno-jump-tables", "min-jump-table-entries"),
        ("-Wl,-O1", "linker-O"),
        ("-Xlinker -O1", "linker-O"),
        ("-Wl,--icf=none", "icf"),
        ("-fsanitize=address,cfi-icall", "link-pipeline"),
        ("-fwhole-program-vtables", "link-pipeline"),
    ],
)
def test_a_flag_of_the_users_rules_out_the_option_that_would_override_it(command, name):
    assert name in TABLE.contradicted(["clang", "-Oz", *command.split()])


def test_ordinary_flags_rule_out_nothing():
    ordinary = "-O2 -flto -Wl,--gc-sections -vectorize-slp -mllvm -opt-disable=sroa a.c"
    assert TABLE.contradicted(ordinary.split()) == set()
    assert TABLE.contradicted(["-plugin-opt=O2", "-O1"], is_linker=True) == {"linker-O"}


def test_only_what_suits_the_build_and_has_consent_is_offered():
    usual = TABLE.offered(M4, "full")
    assert not any(option.name.startswith("x86") for option in usual)
    assert not any(option.consent_for(value, M4) for option in usual for value in option.values)
    assert names(TABLE.offered(M4, "full", allow=["icf"])) - names(usual) == {"icf"}
    assert {"link-pipeline", "link-inline-threshold"} <= names(usual) - names(
        TABLE.offered(M4, None)
    )
    assert "link-pipeline" not in names(TABLE.offered(M4, "thin"))
    for fewer in (
        TABLE.offered(M4, "full", avoid=Hazard.MOVES_CODE),
        TABLE.offered("x86_64-windows", "full"),
    ):
        assert "enable-machine-outliner" in names(usual) - names(fewer)
    assert "machine-outliner-reruns" not in names(usual)  # It miscompiles libyaml.
    assert {option.consent for option in OPTIONS.values()} == {None, *CONSENT} - {"ram", "float"}


def test_workers_accept_the_tables_words_and_no_others():
    for option in OPTIONS.values():
        for value in option.values:
            assert all(map(is_table_word, compile_flags({option.name: value}, None)[1::2]))
    assert is_table_word("-inline-threshold=123")
    others = ["-load=a.so", "-tail-merge-size=99", "inline-threshold=1", "-link-inline-threshold=1"]
    assert not any(map(is_table_word, others))


@pytest.mark.parametrize(
    ("triple", "family"),
    [
        ("thumbv6m-unknown-none-eabi", "thumb1"),
        ("thumbv8m.base-unknown-none-eabi", "thumb1"),
        ("thumbv8m.main-unknown-none-eabi", "arm"),
        ("arm64-apple-macosx14", "aarch64"),
        ("i686-linux-gnu", "x86"),
        ("riscv64-linux-gnu", "riscv"),
        ("avr", "other"),
    ],
)
def test_every_target_has_a_prior_for_its_default_options(triple, family):
    assert target_family(triple) == family
    stored = json.loads(TABLE.prior_files[0].read_text())[family]
    wanted = {f"{o.name}={value}" for o in TABLE.offered(triple, "full") for value in o.values}
    assert wanted - stored.keys() <= {"level=Oz"}


def test_the_prior_never_offers_the_level_that_the_build_has():
    level = [OPTIONS["level"]]
    assert "Oz" not in option_prior.prior(TABLE, level, M4, "full", "Oz").get("level", {})
    assert option_prior.prior(TABLE, level, M4, None, "O2")["level"]["Oz"][0] < 0


def test_the_table_and_the_probe_are_light_enough_for_the_launcher():
    check = "import sys, es.compilers.clang.option_probe; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_attributes_suit_the_target_and_leave_the_users_frame_pointers_alone():
    both = {"frame-pointer", "no-frame-pointer"}
    assert both <= set(TABLE.offered_attributes("x86_64-linux-gnu", ["-mframe-pointer=none"]))
    assert both.isdisjoint(TABLE.offered_attributes("x86_64-linux-gnu", ["-mframe-pointer=all"]))
    assert both.isdisjoint(TABLE.offered_attributes(M4))
    assert "no-tail-calls" not in TABLE.offered_attributes(M4)
    assert "no-tail-calls" in TABLE.offered_attributes(M4, allow=["stack"])
    assert "no-tail-calls" not in TABLE.offered_attributes(M4, (), Hazard.DEEPENS_STACK, ["stack"])


def test_a_value_that_seldom_pays_is_left_out_of_the_search():
    options = TABLE.offered(M4, "full")
    every, searched = (
        option_prior.measured(TABLE, options, M4),
        option_prior.prior(TABLE, options, M4, "full"),
    )
    assert 20 < sum(map(len, searched.values())) < sum(map(len, every.values()))
    assert option_prior.expected_saving(-1, 0.01) == pytest.approx(1)
    assert option_prior.expected_saving(0, 1) == pytest.approx(0.3989, abs=1e-4)
    assert option_prior.expected_saving(1, 0.1) < 1e-6


@pytest.mark.parametrize(
    ("name", "consent"), [("skip-tailcallelim", "stack"), ("enable-ipra", "experimental")]
)
def test_options_that_give_wrong_programs_need_consent(name, consent):
    assert name not in names(TABLE.offered("aarch64-linux-gnu", "full"))
    assert name in names(TABLE.offered("aarch64-linux-gnu", "full", allow=[consent]))


def test_consent_is_asked_only_for_the_values_and_targets_that_need_it():
    def values(name, triple, allow=()):
        return {o.name: o.values for o in TABLE.offered(triple, None, allow=allow)}[name]

    assert values("bonus-inst-threshold", M4) == ("3",)
    assert values("bonus-inst-threshold", M4, ["timing"]) == ("0", "3")
    assert (values("level", M4), values("level", "aarch64-linux-gnu")) == (("Os", "Oz"), ("Oz",))


def test_clang_23_gets_its_own_spellings():
    options = {"enable-pre": "0", "skip-licm": "1"}
    assert compile_flags(options, None, 22)[1::2] == ["-enable-pre=0", "-opt-disable=licm"]
    respelt = compile_flags(options, None, 23)[1::2]
    assert respelt == ["-enable-scalar-pre=0", "-opt-disable=licm", "-opt-bisect-verbose=0"]
    assert all(map(is_table_word, respelt))
