/* The first 256 bytes are the place of a second-stage loader. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x10000000, LENGTH = 2048K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 264K
}
stack_top = ORIGIN(RAM) + LENGTH(RAM);
SECTIONS {
    .text : { KEEP(*(.loader)) KEEP(*(.boot)) *(.text .text.* .rodata .rodata.*) } > FLASH
    .bss (NOLOAD) : { *(.bss .bss.*) } > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}
