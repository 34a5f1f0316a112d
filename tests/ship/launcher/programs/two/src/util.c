volatile int seen[4];

static int note(int x) {
  seen[x & 3] = x * 7 + seen[0];
  seen[1] ^= x / 3;
  return seen[2] + x;
}

int classify(int x) {
  switch (x % 9) {
    case 0: return note(x) + 1;
    case 1: return note(x + 4) * 3;
    case 2: return seen[3] - x;
    case 3: return note(x * x) ^ 5;
    case 4: return seen[1] / 5;
    case 5: return seen[2] << 2;
    case 6: return seen[0] % 11;
  }
  return x;
}
