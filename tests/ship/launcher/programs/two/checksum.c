static unsigned mix(unsigned sum, unsigned byte) {
  return ((sum << 5 | sum >> 27) ^ byte * 2654435761u) + sum / 7 + byte % 5;
}

unsigned checksum(const unsigned char *data, unsigned size) {
  unsigned even = 1, odd = 2;
  for (unsigned i = 0; i + 1 < size; i += 2) {
    even = mix(even, data[i]);
    odd = mix(odd, data[i + 1]);
  }
  return mix(even, odd) / 10;
}
