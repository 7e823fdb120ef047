/* Preloaded into a broker. While a file named stall-sync or stall-write is in its working
 * directory, that call hangs for the segments of the log. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static void wait_out(const char *marker, int fd) {
    char link[64], path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t len = readlink(link, path, sizeof path);
    while (len > 4 && !memcmp(path + len - 4, ".log", 4) && !access(marker, F_OK)) {
        usleep(2000);
    }
}

int fdatasync(int fd) {
    wait_out("stall-sync", fd);
    int (*real)(int) = dlsym(RTLD_NEXT, "fdatasync");
    return real(fd);
}

ssize_t pwritev64(int fd, const struct iovec *parts, int count, off64_t offset) {
    wait_out("stall-write", fd);
    ssize_t (*real)(int, const struct iovec *, int, off64_t) = dlsym(RTLD_NEXT, "pwritev64");
    return real(fd, parts, count, offset);
}
