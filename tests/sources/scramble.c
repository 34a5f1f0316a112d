/* No calls, so no inlining decisions. */
unsigned scramble(unsigned value) {
  value = (value ^ (value >> 15)) * 2246822519u;
  return value ^ (value >> 13);
}
