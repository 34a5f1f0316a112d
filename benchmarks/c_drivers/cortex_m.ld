/* QEMU's MPS2 boards. QEMU loads the data itself, and its memory starts as zeros. */
SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text .text.*) }
  .rodata : { *(.rodata .rodata.*) }
  .data 0x20000000 : { *(.data .data.*) }
  .bss : { *(.bss .bss.* COMMON) }
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.*) }
}
