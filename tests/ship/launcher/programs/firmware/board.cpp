// Start-up code and a small C library. It prints two results over semihosting, and stops.
#include "containers.h"

extern "C" char ram_start[], ram_end[], ram_image[];

static void host(int request, const void* argument) {
  register int r0 asm("r0") = request;
  register const void* r1 asm("r1") = argument;
  asm volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static unsigned digit(unsigned value) { return '0' + value % 10; }

__attribute__((section(".ramfunc"), noinline)) static void print(unsigned value) {
  char text[] = {char(digit(value / 1000)), char(digit(value / 100)), char(digit(value / 10)),
                 char(digit(value)), '\n', 0};
  host(4, text);
}

extern "C" {
void abort() { host(0x18, nullptr); }
void free(void*) {}
void* malloc(__SIZE_TYPE__ size) {
  alignas(8) static char heap[8192];
  static unsigned used;
  return heap + (used += size) - size;
}

void reset() {
  for (int i = 0; i < ram_end - ram_start; ++i) ram_start[i] = ram_image[i];
  print(median(1, 20));
  print(span_total(3, 30));
  host(0x18, reinterpret_cast<void*>(0x20026));
}
}
