#include "driver.h"

static uint32_t checksum = 2166136261u, seed = 1;

void note(uint32_t value) { checksum = (checksum ^ value) * 16777619u; }

void note_bytes(const void *bytes, size_t count) {
  for (const unsigned char *byte = bytes; count--;) note(*byte++);
}

void require(int holds) {
  if (holds) return;
  board_print("wrong\n");
  board_exit(1);
}

uint32_t draw(uint32_t limit) {
  seed = seed * 1664525u + 1013904223u;
  return (seed >> 16) * limit >> 16;
}

/* Letters with repeats, so that a compressor finds matches. */
void draw_text(unsigned char *text, size_t count) {
  for (size_t i = 0; i < count;) {
    size_t back = i ? 1 + draw(i) : 0;
    for (size_t run = back ? draw(12) : 0; run-- && i < count; i++) text[i] = text[i - back];
    if (i < count) text[i++] = 'a' + draw(26);
  }
}

void print_checksum(void) {
  char line[10];
  for (int i = 0; i < 8; i++) line[i] = "0123456789abcdef"[checksum >> (28 - 4 * i) & 15];
  line[8] = '\n';
  line[9] = 0;
  board_print(line);
}

int main(int argc, char **argv) {
  unsigned rounds = 0;
  for (const char *digit = argc > 1 ? argv[1] : "20"; *digit; digit++)
    rounds = rounds * 10 + *digit - '0';
  while (rounds--) exercise();
  print_checksum();
  return 0;
}
