// Fills a folder's disk at a chosen moment, without mounting anything. Load it with LD_PRELOAD.
//
// FULL_DISK_FOLDER names the folder. FULL_DISK_STATE names a file that holds a `struct state`,
// which all processes share.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static struct state {
  int64_t uses;      // How many calls have wanted room.
  int64_t room;      // How many of them get it.
  int64_t error;     // What the others fail with.
  int64_t no_inodes; // Whether making an empty file takes room too.
} *state;
static const char *folder;

__attribute__((constructor)) static void start(void) {
  const char *path = getenv("FULL_DISK_STATE");
  int file = path ? syscall(SYS_openat, AT_FDCWD, path, O_RDWR) : -1;
  if (file >= 0) {
    folder = getenv("FULL_DISK_FOLDER");
    state = mmap(0, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
  }
}

static int is_inside(const char *path) {
  char here[PATH_MAX];
  if (!state || (path[0] != '/' && !(path = getcwd(here, sizeof here))))
    return 0;
  size_t length = strlen(folder);
  return !strncmp(path, folder, length) && (path[length] == '/' || !path[length]);
}

static int is_refused(void) {
  if (__atomic_fetch_add(&state->uses, 1, __ATOMIC_SEQ_CST) < state->room)
    return 0;
  errno = state->error;
  return 1;
}

static int cannot_grow(int file) {
  char link[40], path[PATH_MAX] = {0};
  struct stat status;
  if (!state || fstat(file, &status) || !S_ISREG(status.st_mode))
    return 0;
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  return readlink(link, path, sizeof path - 1) > 0 && is_inside(path) && is_refused();
}

static int cannot_make(const char *path) {
  return state && state->no_inodes && is_inside(path) && access(path, F_OK) && is_refused();
}

ssize_t write(int file, const void *data, size_t size) {
  if (!size || !cannot_grow(file))
    return syscall(SYS_write, file, data, size);
  syscall(SYS_write, file, data, size / 2); // A real disk takes what still fits.
  errno = state->error;
  return -1;
}

int ftruncate(int file, off_t size) {
  return size && cannot_grow(file) ? -1 : REAL(ftruncate)(file, size);
}

#define OPEN(name)                                                                                 \
  int name(const char *path, int flags, ...) {                                                     \
    va_list rest;                                                                                  \
    va_start(rest, flags);                                                                         \
    int mode = va_arg(rest, int);                                                                  \
    va_end(rest);                                                                                  \
    return flags & O_CREAT && cannot_make(path) ? -1 : REAL(name)(path, flags, mode);              \
  }
OPEN(open)
OPEN(open64)

int mkdir(const char *path, mode_t mode) {
  return cannot_make(path) ? -1 : REAL(mkdir)(path, mode);
}

int mkfifo(const char *path, mode_t mode) {
  return cannot_make(path) ? -1 : REAL(mkfifo)(path, mode);
}

int symlink(const char *target, const char *path) {
  return cannot_make(path) ? -1 : REAL(symlink)(target, path);
}

int statvfs64(const char *path, struct statvfs64 *status) {
  int failed = REAL(statvfs64)(path, status);
  if (!failed && is_inside(path) && state->uses > state->room)
    status->f_bavail = status->f_bfree = 0;
  return failed;
}
