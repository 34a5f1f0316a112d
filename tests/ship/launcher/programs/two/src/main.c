int printf(const char *, ...);
unsigned checksum(const unsigned char *, unsigned);
int classify(int);

int main(int count, char **words) {
  unsigned char data[40];
  for (int i = 0; i < 40; ++i) data[i] = classify(i * count) + (words[0] != 0);
  printf("%u %u\n", checksum(data, 40), checksum(data + 3, 11));
  return 0;
}
