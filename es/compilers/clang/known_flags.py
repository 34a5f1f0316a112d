"""The `-cc1` flags that load no code and open no file, by how they take a value.

Most front-end flags do nothing to bitcode. They are here because real commands hold them.
A `*` stands for more of a name, and is used only where the whole family is harmless.
"""

SWITCHES = """
-O -O0 -O1 -O2 -O3 -O4 -Ofast -Og -Os -Oz -Qn -Qy -emit-obj -emit-llvm-bc -emit-llvm-uselists
-fno-* -mno-* -gno-* -no-* -nostd* -nobuiltininc -nogpulib -undef -pthread -pg -pic-is-pie
--crel --gsframe --mrelax-relocations -static-define -cfguard -cfguard-no-checks -ehcontguard
-clear-ast-before-backend -disable-free -disable-llvm-verifier -disable-llvm-passes
-disable-O0-optnone -disable-lifetime-markers -disable-red-zone -discard-value-names
-debug-forward-template-params -debug-info-macro -dwarf-explicit-import -dwarf-ext-refs
-enable-noundef-analysis -enable-tlsdesc -new-struct-path-tbaa -pointer-tbaa -relaxed-aliasing
-vectorize-loops -vectorize-slp -traditional-cpp -building-pch-with-obj -import-call-optimization

-faapcs-bitfield-* -faarch64-jump-table-hardening -faddrsig -faligned-alloc* -fapple-*
-fallow-editor-placeholders -fansi-escape-codes -fapplication-extension -fapprox-func
-fapply-global-visibility-to-externs -fassume-* -fasm-blocks -fasync-exceptions -fatomic-*
-fbasic-block-address-map -fblocks -fblocks-runtime-optional -fborland-extensions -fbuiltin*
-fcf-protection -fchar8_t -fcheck-new -fcommon -fcompatibility-qualified-id-block-type-checking
-fcomplete-member-pointers -fconst-strings -fconvergent-functions -fcoro-aligned-allocation
-fcoroutines -fcoverage-mapping -fcoverage-mcdc -fcx-fortran-rules -fcx-limited-range
-fcxx-exceptions -fdata-sections -fdebug-info-for-profiling -fdebug-ranges-base-address
-fdeclspec -fdefer-ts -fdefine-target-os-macros -fdelayed-template-parsing -fdeprecated-macro
-fdevirtualize-speculatively -fdigraphs -fdirect-access-external-data -fdollars-in-identifiers
-fdwarf2-cfi-asm -femit-all-decls -femit-compact-unwind-non-canonical -femulated-tls
-fenable-matrix -fencode-extended-block-signature -fexceptions -fexperimental-call-graph-section
-fexperimental-library -fexperimental-new-constant-interpreter -fexperimental-omit-vtable-rtti
-fexperimental-relative-c++-abi-vtables -fexperimental-strict-floating-point -fexternc-nounwind
-ffast-math -ffat-lto-objects -ffile-reproducible -ffine-grained-bitfield-accesses -ffinite-loops
-ffinite-math-only -ffixed-point -fforce-dwarf-frame -fforce-emit-vtables -fforce-enable-int128
-ffreestanding -ffunction-sections -fgnu-keywords -fgnu89-inline -fhalf-no-semantic-interposition
-fignore-exceptions -finline-functions -finline-hint-functions -finstrument-function* -fjmc
-fkeep-persistent-storage-variables -fkeep-static-consts -floop-interchange -flto -flto-unit
-flto-visibility-public-std -fmath-errno -fmerge-all-constants -fmerge-functions
-fms-compatibility -fms-define-stdc -fms-extensions -fms-hotpatch -fms-volatile -fnative-half-*
-fnew-infallible -fobjc-* -fopenmp -fopenmp-extensions -fopenmp-simd -fpascal-strings
-fpcc-struct-return -fpch-codegen -fpch-debuginfo -fpch-instantiate-templates -fprotect-parens
-fptrauth-* -fraw-string-literals -freciprocal-math -freg-struct-return
-fregister-global-dtors-with-atexit -fropi -frwpi -fsafe-buffer-usage-suggestions -fsanitize-*
-fsemantic-interposition -fseparate-named-sections -fshort-enums -fsigned-wchar
-fsized-deallocation -fskip-odr-check-in-gmf -fsplit-dwarf-inlining -fsplit-lto-unit
-fsplit-machine-functions -fsplit-stack -fstack-clash-protection -fstack-size-section
-fstrict-enums -fstrict-vtable-pointers -ftrapv -ftrigraphs -funified-lto -funique-*
-funroll-loops -funsafe-math-optimizations -fuse-ctor-homing -fuse-register-sized-bitfield-access
-fverbose-asm -fvirtual-function-elimination -fvisibility-from-dllstorageclass
-fvisibility-inlines-hidden* -fwhole-program-vtables -fwrapv -fwrapv-pointer -fwritable-strings
-fxray-instrument -fzvector

-gcall-site-info -gcodeview* -gdwarf32 -gdwarf64 -gembed-source -ggnu-pubnames -gkey-instructions
-gomit-unreferenced-methods -gpubnames -gstrict-dwarf -gstructor-decl-linkage-names
-gtemplate-alias

-malign-double -massembler-* -mbackchain -mbranch-protection-pauth-lr -mbranch-target-enforce
-mcmse -mconstructor-aliases -menable-no-infs -menable-no-nans -mfentry -mglobal-merge
-mguarded-control-stack -mincremental-linker-compatible -mindirect-branch-cs-prefix
-mlong-double-* -mms-bitfields -mnoexecstack -mnop-mcount -mreassociate -mrecord-mcount
-mrelax-all -mrtd -msave-temp-labels -mskip-rax-setup -msoft-float -mspeculative-load-hardening
-msse2avx -mstack-arg-probe -mstackrealign
"""

# -flag=value, where the value is a plain word.
JOINED = """
-std -stdlib -debug-info-kind -debugger-tuning -dwarf-version -exception-model -vtordisp-mode
-compress-debug-sections --compress-debug-sections -coverage-version -target-sdk-version
-darwin-target-variant-sdk-version -gsimple-template-names -gsrc-hash
-falign-loops -fbasic-block-sections -fbfloat16-excess-precision -fbinutils-version
-fbracket-depth -fc++-abi -fc++-static-destructors -fcf-protection -fclang-abi-compat
-fcomplex-arithmetic -complex-range -fconstexpr-* -fdefault-calling-conv -fdenormal-fp-math*
-femit-dwarf-unwind -fextend-* -ffloat16-excess-precision -ffp-* -ffuchsia-api-level
-fgnuc-version -finline-max-stacksize -flax-vector-conversions -flto -flto-jobs
-fmacro-backtrace-limit -fmax-type-align -fms-compatibility-version -fms-memptr-rep
-fnew-alignment -fobjc-* -fopenmp-version -foperator-arrow-depth -fpack-struct
-fpatchable-function-entry* -fprofile-instrument -fprofile-update -frandom-seed -fsanitize
-fsanitize-* -fno-sanitize* -fshow-overloads -fspell-checking-limit -fstrict-flex-arrays
-fswift-async-fp -ftemplate-* -ftls-model -ftrap-function -ftrivial-auto-var-init*
-ftype-visibility -funwind-tables -fveclib -fvisibility* -fwchar-type -fzero-call-used-regs
-fexec-charset -finput-charset -fcaret-diagnostics-max-lines -fwinx64-eh-unwindv2
-mabi -mcf-branch-label-scheme -mcmodel -mdefault-visibility-export-mapping -mdouble
-mframe-pointer -mfunction-return -mlarge-data-threshold -mmapsyms -mprefer-vector-width -mrecip
-mrelax-relocations -msign-return-address* -mstack-alignment -mstack-probe-size
-mstack-protector-guard* -mtls-size -mvscale-*
"""

# -flag=text, where the text is only copied into the object.
JOINED_TEXT = """
-fdebug-compilation-dir -fdebug-prefix-map -fcoverage-prefix-map -fprofile-instrument-path
--dependent-lib --linker-option -funique-source-file-identifier
"""

# -flag value
SEPARATE = """
-triple -aux-triple -darwin-target-variant-triple -target-abi -target-cpu -target-feature
-target-linker-version -tune-cpu -exception-model -fbracket-depth -ftabstop -function-alignment
-fconstant-string-class -meabi -mfloat-abi -mfpmath -mlimit-float-precision -mregparm
-mrelocation-model -msmall-data-limit -mthread-model -mtp -pic-level -source-date-epoch
-stack-protector -stack-protector-buffer-size -default-function-attr
"""
SEPARATE_TEXT = "-fdebug-compilation-dir"

# -mllvm -option, or -mllvm -option=word
LLVM_OPTIONS = """
inline-*threshold inline-*penalty inline-*cost inline-*multiplier inline-cost-full inline-deferral
inline-enable-cost-benefit-analysis inline-max-stacksize inline-size-allowance inlinehint-threshold
inlinecold-threshold inlinedefault-threshold hot-callsite-threshold locally-hot-callsite-threshold
cold-callsite-rel-freq hot-callsite-rel-freq import-instr-limit ml-advisor-size-increase-threshold
enable-machine-outliner machine-outliner-reruns enable-linkonceodr-outlining outliner-*
ir-outliner hot-cold-split enable-merge-functions mergefunc-use-aliases enable-global-merge*
global-merge-* enable-ipra enable-shrink-wrap enable-tail-merge tail-merge-* tail-dup-*
enable-misched enable-post-misched enable-gvn-* enable-newgvn enable-loop* enable-dfa-jump-thread
enable-constraint-elimination enable-partial-inlining enable-ext-tsp-block-placement
enable-emscripten-* disable-auto-upgrade-debug-info disable-lsr disable-tail-* lsr-*
unroll-* vectorize-* slp-* force-vector-* jump-threading-* instcombine-* simplifycfg-* licm-*
min-jump-table-entries max-jump-table-size phi-node-folding-threshold align-all-*
split-threshold-for-reg-with-hint trap-unreachable no-trap-after-noreturn regalloc
treat-scalable-fixed-error-as-warning generate-arange-section generate-type-units dwarf-*
emulated-tls rng-seed thinlto-assume-merged
aarch64-* arm-* avr-* hexagon-* loongarch-* mips-* ppc-* riscv-* wasm-* x86-* mgpopt
asan-* hwasan-* msan-* tsan-* sanitizer-coverage-*
"""
