/* What every driver shares: a checksum of all that it computes, and seeded random numbers. */
#include <stddef.h>
#include <stdint.h>

void exercise(void);
void note(uint32_t value);
void note_bytes(const void *bytes, size_t count);
void print_checksum(void);
void require(int holds);
uint32_t draw(uint32_t limit);
void draw_text(unsigned char *text, size_t count);

/* A board gives these. */
void board_print(const char *line);
void board_exit(int status) __attribute__((noreturn));
