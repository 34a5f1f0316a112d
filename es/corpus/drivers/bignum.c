/* Modular powers, inverses and roots of random numbers, each checked by an identity. */
#include <string.h>
#include <tommath.h>

#include "driver.h"

#define OK(call) require((call) == MP_OKAY)

void exercise(void) {
  mp_int prime, base, power, result;
  unsigned char bytes[15];
  char digits[160];
  OK(mp_init_multi(&prime, &base, &power, &result, NULL));
  draw_text(bytes, sizeof bytes);
  OK(mp_from_ubin(&base, bytes, sizeof bytes));
  const char *primes[] = {"7fffffffffffffffffffffffffffffff", "db7c2abf62e35e668076bead208b"};
  OK(mp_read_radix(&prime, primes[draw(2)], 16));
  OK(mp_sub_d(&prime, 2, &power));
  OK(mp_exptmod(&base, &power, &prime, &power));
  OK(mp_invmod(&base, &prime, &result));
  require(mp_cmp(&power, &result) == MP_EQ);
  OK(mp_to_radix(&result, digits, sizeof digits, NULL, 2 + draw(35)));
  note_bytes(digits, strlen(digits));
  OK(mp_sqr(&base, &power));
  OK(mp_sqrt(&power, &result));
  OK(mp_gcd(&power, &result, &result));
  require(mp_cmp(&base, &result) == MP_EQ);
  mp_clear_multi(&prime, &base, &power, &result, NULL);
}
