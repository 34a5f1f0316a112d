#include <stdio.h>
#include <stdlib.h>

void board_print(const char *line) { fputs(line, stdout); }
void board_exit(int status) { exit(status); }
