/* The machine has only RAM, and starts at its first byte. port.c makes the first part read-only. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x80000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x80400000, LENGTH = 4M
}
