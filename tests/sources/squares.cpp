#include "containers.h"

double mean_square(int seed, int count) {
  List<double> squares;
  List<short> roots;
  for (int i = 0; i < count; ++i) roots.add(scramble(seed + i) % 50);
  roots.sort();
  roots.each([&](short root) { squares.add(root * root); });
  double total = 0;
  squares.each([&](double square) { total += square; });
  return total / larger(1u, squares.size());
}
