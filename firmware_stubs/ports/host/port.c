// A POSIX process that serves on its standard input and output, until the input ends.
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <minrpc.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

void minrpc_port_write(const uint8_t *bytes, size_t size) {
    fwrite(bytes, 1, size, stdout);
}

uint64_t minrpc_port_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

int main(void) {
    minrpc_start();
    while (fflush(stdout) == 0) {
        uint8_t bytes[4096];
        ssize_t size = read(STDIN_FILENO, bytes, sizeof bytes);
        if (size == 0) return 0;
        if (size < 0 && errno != EINTR) break;
        for (ssize_t i = 0; i < size; i++) minrpc_receive(bytes[i]);
    }
    perror("minrpc");
    return 1;
}
