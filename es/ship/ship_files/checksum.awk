# Written by es-inliner; format 2.
# Two sums modulo primes, small enough to be exact in any awk.
function checksum(text,    i, size, code, low, high) {
  if (!("a" in CODE)) for (i = 1; i < 256; i++) CODE[sprintf("%c", i)] = i
  size = length(text)
  for (i = 1; i <= size; i++) {
    code = CODE[substr(text, i, 1)]
    low = (low * 257 + code) % 2147483647
    high = (high * 65599 + code) % 2147483629
  }
  return sprintf("%08x%08x", high, low)
}
