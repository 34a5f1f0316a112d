#include "containers.h"

struct Span {
  long start, end;
  long length() const { return end > start ? end - start : start - end; }
  bool operator<(const Span& other) const { return length() < other.length(); }
};

static int pick(int seed) { return scramble(seed) % 97 + scramble(seed * 3) % 5; }

long span_total(int seed, int count) {
  List<Span> spans;
  for (int i = 0; i < count; ++i) spans.add({pick(seed + i), pick(seed - i)});
  spans.sort();
  long total = spans.at(0).start;
  spans.each([&](const Span& span) { total = total * 3 % 10007 + span.length(); });
  return total;
}
