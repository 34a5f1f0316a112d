/* Takes the place of Csmith's own header, so that its programs need no C library. */
#include <float.h>
#include <limits.h>

#include "driver.h"

#define UNDEFINED(value) (value)
#define LOG_INDEX
#define LOG_EXEC
#define FUNC_NAME(name) (safe_##name)
#define STATIC static
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define assert(condition)
#include <safe_math.h>

static void transparent_crc(uint64_t value, const char *name, int verbose) {
  note(value);
  note(value >> 32);
}

#define printf(...) 0
#define crc32_gentab()
#define platform_main_begin()
#define platform_main_end(checksum, verbose) print_checksum()
