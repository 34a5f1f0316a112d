from shlex import split

import pytest

from es.compilers.clang.flags import (
    FlagEdits,
    bitcode_flags,
    lto_mode,
    optimization_level,
    target_triple,
)


def test_only_what_shapes_the_object_is_kept():
    kept = split("-cc1 -triple arm -Oz -ffunction-sections -mllvm -enable-machine-outliner")
    dropped = split(
        "-D X={a,b} -DY -I dir -include-pch a.pch -o a.o -dependency-file a.d -MT a.o -Werror "
        "-split-dwarf-output a.dwo -fembed-bitcode=all -load a.so -fpass-plugin=a.so @more "
        "-mllvm -training-log=out -mllvm -forceattrs-csv-path=a.csv -fmodules-cache-path=cache"
    )
    assert bitcode_flags([*kept[:3], *dropped, *kept[3:]]) == tuple(kept)


@pytest.mark.parametrize(
    ("flags", "level"), [("-Oz -O2", "O2"), ("-O3 -Oz -ObjC", "Oz"), ("-O", "O1"), ("-g", "O0")]
)
def test_the_last_level_is_in_effect(flags, level):
    assert optimization_level(flags.split()) == level


@pytest.mark.parametrize(
    ("flags", "mode"),
    [("-flto=thin -flto-unit", "thin"), ("-flto=thin -flto", "full"), ("-flto -fno-lto", None)],
)
def test_lto_mode(flags, mode):
    assert lto_mode(flags.split()) == mode


def test_a_target_feature_is_not_taken_for_a_flag():
    flags = ("-target-feature", "-v", "-target-feature", "-xcvalu")
    assert bitcode_flags([*flags, "-v"]) == flags
    assert FlagEdits(delete=("-target-feature",)).apply(flags) == ()


def test_the_last_triple_is_in_effect():
    assert target_triple(["-triple", "a", "-triple", "b"]) == "b"
    assert target_triple(["-cc1", "-triple"]) == ""


def test_edits_find_a_flag_in_each_spelling():
    flags = split("-cc1 -a=1 -b 2 -mllvm -c=3 -d 4 -e=5 -f")
    edits = FlagEdits(add=("-g",), delete=("-a", "-b", "-c"), replace={"-d": "x", "-e": "y"})
    assert edits.apply(flags) == ("-cc1", "-d", "x", "-e=y", "-f", "-g")
