#include "containers.h"

static int pick(int seed) { return scramble(seed) % 1000 + scramble(seed + 7) % 10; }

int median(int seed, int count) {
  List<int> values;
  for (int i = 0; i < count; ++i) values.add(pick(seed + i));
  values.add(pick(seed - 1));
  values.sort();
  return values.at(values.size() / 2);
}
