/* Matches random text against patterns that reach each of the library's matchers. */
#include <tre.h>

#include "driver.h"

static const char *const patterns[] = {
    "([a-f]+)(x|[^m-z]){1,3}?.", "(.)(.).*\\2\\1", "(?i)\\<[[:upper:]]*Q|z$", "(abc|de){~1}",
    "((a|e|i|o|u)[b-d]?)+\\w{2}", "(a[b",
};

void exercise(void) {
  for (unsigned i = 0; i < sizeof patterns / sizeof *patterns; i++) {
    regex_t pattern;
    regmatch_t found[3];
    unsigned char text[60] = {0};
    int status = tre_regcomp(&pattern, patterns[i], REG_EXTENDED);
    require((status == REG_OK) == (i != 5));
    if (status) continue;
    draw_text(text, sizeof text - 1);
    status = tre_regexec(&pattern, (char *)text, 3, found, 0);
    note(status);
    if (!status) note_bytes(found, sizeof found);
    tre_regfree(&pattern);
  }
}
