/* TRE's own tests, which print each failure and a count. They can run only once. */
#define main run_suite
#include <tests/retest.c>
#undef main

#include "driver.h"

void exercise(void) {
  static int done;
  if (!done++) require(run_suite(0, NULL) == 0);
}
