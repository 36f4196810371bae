ENTRY(reset_handler)

MEMORY {
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 124K
    SETTINGS (r) : ORIGIN = 0x0801f000, LENGTH = 4K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 36K
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx .ARM.exidx.*) } > FLASH
    .bss (NOLOAD) : { . = ALIGN(4); bss_start = .; *(.bss .bss.* COMMON) . = ALIGN(4); bss_end = .; } > RAM
    settings_pages = ORIGIN(SETTINGS);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
