/* Start-up and a few hundred bytes of C library, for Cortex-M with semihosting and for RISC-V
   under qemu-user. It is never built with LTO. */
#include "driver.h"

int main(int argc, char **argv);

size_t strlen(const char *text) {
  size_t count = 0;
  while (text[count]) count++;
  return count;
}

void *memmove(void *to, const void *from, size_t count) {
  char *target = to;
  const char *source = from;
  if (target < source)
    while (count--) *target++ = *source++;
  else
    while (count--) target[count] = source[count];
  return to;
}
void *memcpy(void *, const void *, size_t) __attribute__((alias("memmove")));

void *memset(void *to, int byte, size_t count) {
  while (count--) ((char *)to)[count] = byte;
  return to;
}

int memcmp(const void *left, const void *right, size_t count) {
  for (const unsigned char *a = left, *b = right; count--; a++, b++)
    if (*a != *b) return *a - *b;
  return 0;
}

int strncmp(const char *a, const char *b, size_t count) {
  for (; count && *a && *a == *b; count--) a++, b++;
  return count ? (unsigned char)*a - (unsigned char)*b : 0;
}

int strcmp(const char *a, const char *b) { return strncmp(a, b, -1); }

/* The heap is a ring, larger than any driver's round needs. Each block starts with its size. */
static uint64_t heap[1 << 17];
static size_t used;

void *malloc(size_t size) {
  size_t words = 1 + (size + 7) / 8;
  if (used + words > sizeof heap / 8) used = 0;
  uint64_t *block = heap + used;
  used += words;
  *(size_t *)block = size;
  return block + 1;
}

void free(void *block) {}

void *calloc(size_t count, size_t size) { return memset(malloc(count * size), 0, count * size); }

void *realloc(void *old, size_t size) {
  void *block = malloc(size);
  size_t had = old ? *(size_t *)((uint64_t *)old - 1) : 0;
  memmove(block, old, had < size ? had : size);
  return block;
}

char *strdup(const char *text) { return memmove(malloc(strlen(text) + 1), text, strlen(text) + 1); }

#ifdef __arm__
#define ALIASES(name) \
  void name##4() __attribute__((alias(#name))); \
  void name##8() __attribute__((alias(#name)));

void __aeabi_memmove(void *to, const void *from, size_t count) { memmove(to, from, count); }
void __aeabi_memcpy(void *to, const void *from, size_t count) { memmove(to, from, count); }
void __aeabi_memset(void *to, size_t count, int byte) { memset(to, byte, count); }
void __aeabi_memclr(void *to, size_t count) { memset(to, 0, count); }
ALIASES(__aeabi_memmove) ALIASES(__aeabi_memcpy) ALIASES(__aeabi_memset) ALIASES(__aeabi_memclr)

static void semihost(int operation, const void *argument) {
  register int r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *line) { semihost(0x04, line); }

void board_exit(int status) {
  int reason[] = {0x20026, status};
  for (;;) semihost(0x20, reason);
}

void _start(void) {
  static char rounds[16];
  char *argv[] = {0, rounds};
  struct { char *text; int size; } line = {rounds, sizeof rounds};
  semihost(0x15, &line);
  board_exit(main(2, argv));
}

static void fault(void) { board_exit(3); }

__attribute__((section(".vectors"), used))
static void (*const vectors[])(void) = {(void (*)(void))0x20400000, _start, fault, fault};
#else
static void call_linux(int number, int first, const void *second, int third) {
  register int a7 __asm__("a7") = number, a0 __asm__("a0") = first, a2 __asm__("a2") = third;
  register const void *a1 __asm__("a1") = second;
  __asm__ volatile("ecall" : "+r"(a0) : "r"(a7), "r"(a1), "r"(a2) : "memory");
}

void board_print(const char *line) { call_linux(64, 1, line, strlen(line)); }

void board_exit(int status) {
  for (;;) call_linux(93, status, 0, 0);
}

__asm__(".section .text._start,\"ax\"\n.globl _start\n_start:\n"
        ".option push\n.option norelax\nla gp, __global_pointer$\n.option pop\n"
        "lw a0, 0(sp)\naddi a1, sp, 4\ncall main\ntail board_exit\n");
#endif
