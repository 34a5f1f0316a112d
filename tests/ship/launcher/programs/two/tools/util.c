/* A second program. It shares checksum.c with the first, and has a namesake of one of its files. */
unsigned checksum(const unsigned char *, unsigned);

int main(int count, char **words) {
  return checksum((const unsigned char *)words[0], count / 3) % 100 == 99;
}
