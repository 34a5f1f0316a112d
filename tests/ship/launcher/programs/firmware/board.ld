/* A Cortex-M4 with the memory of Arm's MPS2 board. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 64K
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 32K
}
ENTRY(reset)
SECTIONS {
  .text : { LONG(ORIGIN(RAM) + LENGTH(RAM)) LONG(reset | 1) *(.text*) *(.rodata*) } > FLASH
  .ramfunc : ALIGN(4) { ram_start = .; *(.ramfunc) ram_end = .; } > RAM AT > FLASH
  ram_image = LOADADDR(.ramfunc);
  .bss : { *(.bss*) } > RAM
  /DISCARD/ : { *(.ARM.exidx*) }
}
