// Exceptions pass through frames that the options have changed, and destructors count them.
#include <csetjmp>
#include <cstdio>
#include <stdexcept>

static thread_local unsigned sum;
struct Counted {
  unsigned value;
  virtual ~Counted() { sum = sum * 31 + value; }
  explicit Counted(unsigned v) : value(v) {}
};

template <int N> [[gnu::noinline]] unsigned descend(volatile unsigned *p, unsigned a) {
  Counted here(a + N);
  p[0] = a * 77, p[1] = a ^ 0x1234567, p[2] = a + 0x7654321, p[5] = 0x11223344;
  if (a % 7 == N) throw std::out_of_range("deep");
  if constexpr (N > 0) return descend<N - 1>(p, a) + p[1];
  return a;
}

int main() {
  unsigned words[8];
  for (unsigned i = 0; i < 20; i++) {
    try {
      unsigned found = descend<4>(words, i);
      sum += found;
    } catch (const std::exception &error) {
      sum ^= error.what()[i % 4];
    }
  }
  static std::jmp_buf place;
  if (!setjmp(place)) std::longjmp(place, 1);
  std::printf("%u\n", sum);
}
