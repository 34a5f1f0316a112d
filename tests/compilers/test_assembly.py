import pytest

from es.binaries.assembly import assembly_reads_files
from tests.link_support import compiled


@pytest.mark.parametrize("template", ['__asm__("{}");', 'void f(void) {{ __asm__("{}"); }}'])
@pytest.mark.parametrize("directive", [".incbin", ".include", ".InCBin", r".irp x, bin\n.inc\\x"])
def test_a_directive_is_found_wherever_its_bits_start(toolchain, tmp_path, template, directive):
    (tmp_path / "file").write_text("")
    template = template.replace('{}"', '{}\\n.endr"') if ".irp" in directive else template
    for padding in range(2):  # A character takes a byte and a half.
        text = template.format(f'{" " * padding}{directive} \\"{tmp_path}/file\\"')
        _, blob = compiled(toolchain, tmp_path, "a", text, "-flto")
        assert assembly_reads_files(blob.path.read_bytes())


def test_other_assembly_and_strings_pass(toolchain, tmp_path):
    text = 'const char* s = ".incbin"; void f(void) { __asm__("nop"); }'
    _, blob = compiled(toolchain, tmp_path, "a", text, "-flto")
    assert not assembly_reads_files(blob.path.read_bytes())
