// What an inliner must not get wrong. Exits with the number of the first check that fails.
#include <coroutine>
#include <csetjmp>

#define CALLED_FROM __builtin_return_address(0)

static volatile int one = 1;

__attribute__((noinline)) static void* kept_out() { return CALLED_FROM; }
__attribute__((optnone)) static void* unoptimised() { return CALLED_FROM; }
#ifdef __x86_64__
__attribute__((target("avx2"))) static void* wide() { return CALLED_FROM; }
#endif

static int triple(int x) { return x * one + x / one + x % (one + x); }

static int odd(int n);
static int even(int n) { return n == 0 ? 1 : odd(n - 1); }
static int odd(int n) { return n == 0 ? 0 : even(n - 1); }
static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

static std::jmp_buf back;
static void leave(int code) { std::longjmp(back, code); }
static int guarded(int x) {
  volatile int steps = x;
  if (setjmp(back)) return steps;
  steps = steps + 1;
  leave(1);
  return -1;
}

struct Counter {
  struct promise_type {
    int value = 0;
    Counter get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(int next) { return value = next, std::suspend_always{}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  std::coroutine_handle<promise_type> handle;
  int next() { return handle.resume(), handle.promise().value; }
};

static Counter multiples() {
  for (int i = 1; i < 5; ++i) co_yield triple(i);
}

// Apart from main, which looks at its own frame and so is left as it is by the tuner.
__attribute__((noinline)) static int computed() {
  if (!even(10 * one) || !odd(7 * one) || fibonacci(10 * one) != 55) return 4;
  if (guarded(one) + guarded(triple(one)) != 6) return 5;
  Counter counter = multiples();
  int first = counter.next(), second = counter.next();
  counter.handle.destroy();
  return first == 3 && second == triple(2) ? 0 : 6;
}

int main() {
  // An inlined copy would see the place that main returns to.
  if (kept_out() == CALLED_FROM) return 1;
  if (unoptimised() == CALLED_FROM) return 2;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && wide() == CALLED_FROM) return 3;
#endif
  return computed();
}
