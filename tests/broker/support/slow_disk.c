/* Preloaded into a broker. While a file named stall-sync, stall-write or stall-read is in its
 * working directory, that call hangs for the segments of the log. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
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

ssize_t pread64(int fd, void *buffer, size_t len, off64_t offset) {
    wait_out("stall-read", fd);
    ssize_t (*real)(int, void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pread64");
    return real(fd, buffer, len, offset);
}

/* The page cache has nothing while reads hang. */
ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags) {
    if (!access("stall-read", F_OK)) {
        errno = EAGAIN;
        return -1;
    }
    ssize_t (*real)(int, const struct iovec *, int, off_t, int) = dlsym(RTLD_NEXT, "preadv2");
    return real(fd, parts, count, offset, flags);
}

ssize_t preadv64v2(int fd, const struct iovec *parts, int count, off64_t offset, int flags) {
    return preadv2(fd, parts, count, offset, flags);
}
