ENTRY(ENTRY_POINT)
MEMORY {
    FLASH (rx) : ORIGIN = FLASH_START, LENGTH = 64K
    RAM (rw) : ORIGIN = RAM_START, LENGTH = 64K
}
SECTIONS {
    .text : AT(FLASH_START + LOAD_OFFSET) { KEEP(*(.boot)) *(.text .text.* .rodata .rodata.* .srodata*) } > FLASH
    .stack (NOLOAD) : { __stack_limit = .; . += 4K; __stack_top = .; } > RAM
    .data : { __data_start = .; *(.data .data.* .sdata .sdata.* .ramcode) . = ALIGN(4); __data_end = .; } > RAM AT > FLASH
    __data_load = LOADADDR(.data);
    .bss (NOLOAD) : { *(.bss .bss.* .sbss .sbss.*) } > RAM AT > RAM
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}
