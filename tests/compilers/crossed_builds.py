"""The builds with which the default options are crossed: targets, ABIs, hardening and conventions.

The structural options are run on each build of `KNOWN`, so its traits go on their lists. They must
stay away from each build of `UNUSUAL`, which takes only the other options.
"""

from typing import NamedTuple


class Machine(NamedTuple):
    """A target, and how its programs are linked and run."""

    flags: str
    emulator: str
    gcc: str = ""  # The command that knows the target's libgcc.
    script: str = ""


class Build(NamedTuple):
    """One way to build the crossed program. `holds` names the protections that it must have."""

    machine: str
    flags: str = ""
    holds: str = ""

    @property
    def name(self):
        return f"{self.machine} {self.flags}"[:90].strip()


_BOARD = (
    "qemu-system-arm -M mps3-an547 -nographic -monitor none -serial none -chardev stdio,id=out "
    "-semihosting-config enable=on,chardev=out -kernel"
)


def _cortex_m(core, architecture, more="", ending="eabi"):
    flags = f"--target={architecture}-none-{ending} -mcpu=cortex-{core} {more}"
    gcc = f"arm-none-eabi-gcc -mthumb -mcpu=cortex-{core.replace('m85', 'm55')} {more}"
    if "8.1" in architecture:
        return Machine(flags, _BOARD, gcc, "crossed_board.ld")
    return Machine(flags, "qemu-arm -cpu max", gcc)


def _riscv(isa, abi, library_isa=None, system="unknown-elf"):
    gcc = f"riscv64-unknown-elf-gcc -march={library_isa or isa} -mabi={abi}"
    flags = f"--target=riscv{isa[2:4]}-{system} -march={isa} -mabi={abi}"
    return Machine(flags, f"qemu-riscv{isa[2:4]}", gcc)


_HARD = "-mfloat-abi=hard"
MACHINES = {
    "x86-64": Machine("--target=x86_64-linux-gnu", "qemu-x86_64 -cpu max"),
    "x86-64 hosted": Machine("--target=x86_64-linux-gnu", ""),
    "x86-64 musl": Machine("--target=x86_64-linux-musl", "qemu-x86_64"),
    "x86-64 bare": Machine("--target=x86_64-unknown-none-elf", "qemu-x86_64"),
    "i386": Machine("--target=i686-linux-gnu", "qemu-i386"),
    "aarch64": Machine("--target=aarch64-linux-gnu", "qemu-aarch64 -cpu max,pauth-impdef=on"),
    "aarch64 musl": Machine("--target=aarch64-linux-musl", "qemu-aarch64"),
    "aarch64 bare": Machine("--target=aarch64-none-elf", "qemu-aarch64"),
    "armv7-a": Machine(
        "--target=armv7a-linux-gnueabihf",
        "qemu-arm",
        f"arm-none-eabi-gcc -march=armv7-a+fp {_HARD}",
    ),
    "m0": _cortex_m("m0", "thumbv6m"),
    "m0+": _cortex_m("m0plus", "thumbv6m"),
    "m3": _cortex_m("m3", "thumbv7m"),
    "m4": _cortex_m("m4", "thumbv7em", "-mfloat-abi=soft"),
    "m4 softfp": _cortex_m("m4", "thumbv7em", "-mfloat-abi=softfp"),
    "m4 hard": _cortex_m("m4", "thumbv7em", _HARD),
    "m7 hard": _cortex_m("m7", "thumbv7em", _HARD, "eabihf"),
    "m23": _cortex_m("m23", "thumbv8m.base"),
    "m33": _cortex_m("m33", "thumbv8m.main", "-mfloat-abi=softfp"),
    "m33 hard": _cortex_m("m33", "thumbv8m.main", _HARD, "eabihf"),
    "m55": _cortex_m("m55", "thumbv8.1m.main", _HARD, "eabihf"),
    "m85": _cortex_m("m85", "thumbv8.1m.main", "-mfloat-abi=soft"),
    "rv32i": _riscv("rv32i", "ilp32"),
    "rv32imc": _riscv("rv32imc", "ilp32", "rv32im"),
    "rv32imac": _riscv("rv32imac_zicsr_zifencei_zba_zbb_zbs", "ilp32", "rv32imac"),
    "rv32e": _riscv("rv32emc", "ilp32e", "rv32emac"),
    "rv32f": _riscv("rv32imafc", "ilp32f"),
    "rv32d": _riscv("rv32imafdc", "ilp32d"),
    "rv64": _riscv("rv64imac", "lp64"),
    "rv64f": _riscv("rv64imafc", "lp64f"),
    "rv64 linux": _riscv("rv64gc", "lp64d", "rv64imafdc", "linux-gnu"),
}

_DISTRIBUTION = "-O2 -g -fPIE -fstack-protector-strong -fstack-clash-protection -fexceptions"
_FEDORA = f"{_DISTRIBUTION} -fasynchronous-unwind-tables -fno-omit-frame-pointer"
_FIRMWARE = (
    "-g -ffreestanding -ffunction-sections -fdata-sections -fno-common -fshort-enums -fno-pic"
    " -ftls-model=local-exec -fno-zero-initialized-in-bss"
)
_CFI = "-flto -fvisibility=hidden -fsanitize=cfi-icall -fno-sanitize-ignorelist"
_GLOBAL_GUARD = "-fstack-protector-all -mstack-protector-guard=global"
_CHECKED = "-fsanitize=bounds,signed-integer-overflow -fsanitize-trap=all"


def _handler(kind=""):
    return f"-DHANDLER=__attribute__((interrupt{kind}))"


def _conventions(machine, names):
    return [Build(machine, f"-DCONVENTION=__attribute__(({name}))") for name in names.split()]


KNOWN = [
    Build("x86-64", "-Oz -fno-pic -fno-asynchronous-unwind-tables -fstack-protector", "canary"),
    Build("x86-64", f"{_DISTRIBUTION} -fno-plt -march=x86-64-v3", "canary probes"),
    Build("x86-64", f"{_FEDORA} -fcf-protection", "canary pads probes"),
    Build("x86-64", "-fcf-protection=branch -falign-functions=16 -falign-loops=16", "pads"),
    Build("x86-64", "-fcf-protection=return -fno-omit-frame-pointer -momit-leaf-frame-pointer"),
    Build("x86-64", f"-fsanitize=kcfi {_GLOBAL_GUARD}", "types canary"),
    Build("x86-64", _CFI, "types"),
    Build(
        "x86-64 musl", f"-fPIC {_CHECKED} -ftrivial-auto-var-init=zero -fno-optimize-sibling-calls"
    ),
    Build("x86-64 bare", f"{_FIRMWARE} -mno-red-zone -mno-implicit-float -mcmodel=small"),
    Build("x86-64 hosted", "-Oz -fdirect-access-external-data"),
    Build("x86-64 hosted", f"{_DISTRIBUTION} -flto -mtls-dialect=gnu2 -ftls-model=initial-exec"),
    Build("i386", f"{_GLOBAL_GUARD} -msse2 -fPIE -fexceptions", "canary"),
    Build("i386", f"{_FIRMWARE} -fno-omit-frame-pointer -fcf-protection", "pads"),
    Build("aarch64", "-Oz -fno-pic -fstack-protector -mcpu=cortex-a53", "canary"),
    Build(
        "aarch64",
        f"{_FEDORA} -mno-omit-leaf-frame-pointer -mbranch-protection=standard",
        "canary pads signing targets",
    ),
    Build(
        "aarch64",
        "-mbranch-protection=bti -mcpu=cortex-a76 -ffixed-x18 -fno-optimize-sibling-calls",
        "pads targets",
    ),
    Build("aarch64", "-mbranch-protection=pac-ret+leaf+b-key -march=armv8.5-a", "signing"),
    Build("aarch64", "-fsanitize=kcfi -fstack-protector-all -fomit-frame-pointer", "types canary"),
    Build("aarch64", f"{_CFI} -mno-outline-atomics -mcpu=neoverse-n1", "types"),
    Build("aarch64 musl", f"-fPIC {_CHECKED} -fno-plt -falign-functions=16 -moutline-atomics"),
    Build("aarch64 bare", f"{_FIRMWARE} -mstrict-align -mcmodel=small -mfix-cortex-a53-835769"),
    Build("armv7-a", "-marm -fPIE -fstack-protector-strong -fexceptions", "canary"),
    Build("armv7-a", "-mthumb -mfpu=neon -mcpu=cortex-a7 -fPIC"),
    Build("m0", f"-Oz {_FIRMWARE} -fomit-frame-pointer {_handler()}"),
    Build("m0+", f"{_FIRMWARE} -fstack-protector-strong -meabi gnu -mabi=aapcs", "canary"),
    Build("m3", f"-mno-unaligned-access -fno-omit-frame-pointer -funwind-tables {_CHECKED}"),
    Build("m4", f"-Oz {_FIRMWARE} -meabi gnu -mtp=soft -fomit-frame-pointer"),
    Build("m4", f"-fsanitize=kcfi -fexceptions {_handler()}", "types"),
    Build("m4 softfp", f"{_GLOBAL_GUARD} -mlong-calls -fno-optimize-sibling-calls", "canary"),
    Build("m4 hard", f"-O2 {_FIRMWARE} -falign-functions=4 -ffixed-r9 -fno-builtin"),
    Build("m7 hard", _handler('("IRQ")')),
    Build("m23", "-fstack-protector -momit-leaf-frame-pointer -mno-implicit-float", "canary"),
    Build("m33", f"{_FIRMWARE} -mcmse"),
    Build("m33 hard", "-flto -mfpu=fpv5-sp-d16"),
    Build("m85", _FIRMWARE),
    Build("m55", "-mbranch-protection=standard", "pads signing"),
    Build("rv32i", f"-Oz -mno-relax -fno-omit-frame-pointer {_CHECKED}"),
    Build("rv32imc", f"-Oz {_FIRMWARE} -msmall-data-limit=8 -mcmodel=medlow {_handler()}"),
    Build("rv32imac", f"{_FIRMWARE} -mcmodel=medany -fstack-protector-all", "canary"),
    Build(
        "rv32imac",
        "-msave-restore -mllvm -enable-shrink-wrap=0 -falign-functions=4 -funwind-tables",
    ),
    Build("rv32e", _FIRMWARE),
    Build("rv32f", "-fsanitize=kcfi -fno-optimize-sibling-calls", "types"),
    Build("rv32d", "-fstack-protector -flto", "canary"),
    Build("rv64", f"{_FIRMWARE} -mcmodel=medany -mstrict-align"),
    Build("rv64f", "-fno-omit-frame-pointer -momit-leaf-frame-pointer"),
    Build("rv64 linux", _FEDORA, "canary"),
]

UNUSUAL = [
    Build("x86-64", "-mretpoline", "indirect"),
    Build("x86-64", "-mretpoline-external-thunk -mindirect-branch-cs-prefix", "indirect"),
    Build("x86-64", "-mfunction-return=thunk-extern", "returns"),
    Build("x86-64", "-mharden-sls=all", "barriers"),
    Build("x86-64", "-mlvi-cfi", "fences"),
    Build("x86-64", "-mlvi-hardening", "fences"),
    Build("x86-64", "-mseses", "fences"),
    Build("x86-64", "-mspeculative-load-hardening"),
    Build("x86-64", "-fzero-call-used-regs=all-gpr", "zeroing"),
    Build("x86-64", "-fpatchable-function-entry=4 -mstackrealign"),
    Build("x86-64", "-mcmodel=large -fno-pic"),
    Build(
        "x86-64", '-DON_ONE=__attribute__((target("retpoline"),function_return("thunk-extern")))'
    ),
    *_conventions("x86-64", "ms_abi regcall vectorcall preserve_most preserve_all preserve_none"),
    *_conventions("x86-64", "swiftcall intel_ocl_bicc"),
    *_conventions("i386", "stdcall fastcall"),
    Build("aarch64", "-fsanitize=shadow-call-stack -ffixed-x18", "shadow"),
    Build("aarch64", "-mharden-sls=all", "barriers indirect"),
    Build("aarch64", "-mspeculative-load-hardening"),
    Build("aarch64", "-fzero-call-used-regs=all-gpr", "zeroing"),
    Build("aarch64", "-mbranch-protection=pac-ret+pc", "signing"),
    Build("aarch64", "-mcmodel=large -fno-pic"),
    *_conventions("aarch64", "preserve_most preserve_all preserve_none aarch64_vector_pcs"),
    *_conventions("aarch64", "swiftcall ms_abi"),
    Build("m4", "-mexecute-only"),
    Build("m4", "-fropi"),
    Build("m4", "-mframe-chain=aapcs -fno-omit-frame-pointer"),
    *_conventions("m4", "swiftcall"),
    Build("rv32imac", "-fsanitize=shadow-call-stack -mno-relax", "shadow"),
    Build("rv64", "-fpatchable-function-entry=2"),
    *_conventions("rv64", "riscv_vector_cc"),
]

# The benchmarks run programs for these targets, under random sets of the default options.
BENCHMARKED = [
    "--target=wasm32 -Oz",
    "--target=wasm32 -Oz -flto -ffunction-sections -fdata-sections",
]
