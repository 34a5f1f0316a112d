#include "containers.h"

int main() {
  List<int> medians;
  for (int seed = 1; seed <= 5; ++seed) medians.add(median(seed, 20));
  medians.sort();
  medians.each([](int value) { printf("%d ", value); });
  printf("%ld %.2f\n", span_total(3, 30), mean_square(4, 25));
  return 0;
}
