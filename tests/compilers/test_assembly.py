import pytest

from es.compilers.assembly import frames_seen_by_assembly


@pytest.mark.parametrize(
    ("text", "depths"),
    [
        ("mov %0, lr", [1]),
        ("mov lr, r0", [1]),
        ("mov r0, lr; mov lr, #0", [1]),
        ("mov lr, #0x100", [1]),
        ("mov lr, #0; b start", [0]),
        ("li ra, 0; j start", [0]),
        ("mov x30, xzr", [0]),
        ("mov %0, sp", [0]),
        ("dsb; bx lr", []),
    ],
)
def test_the_frames_that_assembly_can_see(text, depths):
    assert frames_seen_by_assembly(text.encode()) == depths
