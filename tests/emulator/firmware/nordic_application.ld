/* Behind a SoftDevice. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x1b000, LENGTH = 64K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16K
}
stack_top = ORIGIN(RAM) + LENGTH(RAM);
SECTIONS {
    .text : { KEEP(*(.boot)) *(.text .text.* .rodata .rodata.*) } > FLASH
    .bss (NOLOAD) : { *(.bss .bss.*) } > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}
