// A program that gives every structural option something to do, and prints a checksum.
// With arguments it attacks itself: one smashes a canary, two call a function of the wrong type,
// and three jump past a landing pad. CONVENTION is an attribute for some of its functions.
typedef unsigned u32;
typedef unsigned long word;
#define APART __attribute__((noinline))
#define KEPT __attribute__((used, noinline))
#define BARE __attribute__((no_stack_protector))
#ifndef CONVENTION
#define CONVENTION
#endif
#ifndef ON_ONE
#define ON_ONE
#endif
void print_word(u32 *value);
__attribute__((returns_twice)) int save_place(void);
extern word __stack_chk_guard;
static u32 sum;
APART void mix(u32 value) { sum = (sum ^ value) * 16777619u + (sum >> 9); }
static void *hidden(void *p) { __asm__ volatile("" : "+r"(p)); return p; }

// Repeated code at the start, in the middle and at the end of functions invites the outliner.
#define REPEAT p[0] = a * 77 + b; p[1] = a ^ 0x1234567; p[2] = b + 0x7654321; p[3] = a - b; p[5] = 0x11223344;
#define LEAF(n) APART u32 leaf##n(u32 *p, u32 a, u32 b) { REPEAT return a * b + p[9] + n; }
#define TAIL(n) APART u32 tail##n(u32 *p, u32 a, u32 b) { p[8] += n; REPEAT return a * b + p[9]; }
#define CALLER(n) APART CONVENTION u32 caller##n(u32 *p, u32 a, u32 b) { \
  mix(a + n); REPEAT mix(p[2]); mix(p[1] ^ b); mix(a); return p[3] * n + b; }
#define MANY(n) APART CONVENTION u32 many##n(u32 a, u32 b, u32 c, u32 d, u32 e, u32 f, u32 g, u32 h, u32 i, u32 j) { \
  mix(a + j + n); return n % 2 ? sum + 1 : b + c * d + (e ^ f) + g - h * i + j; }
#define FRAME(n) APART u32 frame##n(u32 a, u32 b) { \
  u32 local[n * n * 100], *p = hidden(local); p[9] = n; REPEAT mix(leaf1(p, b, a)); return p[1] + a; }
#define REAL(n) APART CONVENTION float real##n(float x, float y, u32 *p, u32 a, u32 b) { \
  float z = x * y; mix((int)z + n); REPEAT mix(a); return z / x - y / n; }
#define FOUR(kind) kind(1) kind(2) kind(3) kind(4)
FOUR(LEAF) FOUR(TAIL) FOUR(CALLER) FOUR(MANY) FOUR(FRAME) FOUR(REAL)
APART ON_ONE u32 singled_out(u32 *p, u32 a, u32 b) { REPEAT mix(p[1]); return a * b + p[9]; }
u32 (*volatile table[])(u32 *, u32, u32) = {leaf1, leaf2, leaf3, leaf4, tail1, tail2, tail3, tail4};

static const u32 primes[] = {2, 3, 5, 7}, squares[] = {1, 4, 9, 16};
static u32 first, second, third[3];
APART u32 chosen(u32 x) {
  switch (x) {
    case 0: first += 3; break;
    case 1: second ^= primes[sum & 3]; break;
    case 2: mix(first); break;
    case 3: third[sum & 1] += squares[x]; break;
    case 4: mix(second); first = 1; break;
    case 5: third[2] = first * 11; break;
    case 6: return 99;
    case 8: mix(third[0]); second++; break;
  }
  return first + second + third[1] + third[2] + squares[sum & 3];
}

struct record { u32 fields[10]; };
APART CONVENTION struct record copied(struct record from, unsigned long long wide) {
  struct record to = {0};
  if (wide >> 32 & 1) to = from;
  to.fields[wide & 7] += wide >> 20;
  return to;
}
APART u32 variadic(int count, ...) {
  __builtin_va_list values;
  __builtin_va_start(values, count);
  while (count--) mix(__builtin_va_arg(values, u32));
  __builtin_va_end(values);
  return sum;
}
APART u32 sized(u32 n, u32 a, u32 b) { u32 local[n], *p = hidden(local); REPEAT return p[0] + p[5]; }
APART u32 aligned(u32 a, u32 b) { _Alignas(64) u32 local[8]; u32 *p = hidden(local); REPEAT return p[2] + (word)p % 64; }
APART u32 nested(u32 n) { if (n < 2) return n; u32 a = nested(n - 1); mix(a); return a + nested(n - 2); }

APART BARE int holds_secret(volatile word *p) {
  p = hidden((void *)p);
  for (int i = 0; i < 8; i++) if (p[i] == *(volatile word *)&__stack_chk_guard) return 1;
  return 0;
}
APART void fill(char *p, int count) { while (count--) *(volatile char *)p++ = 0x41; }
APART int guarded(int count) { _Alignas(8) char buffer[16]; fill(buffer, count); return holds_secret((word *)buffer); }

#ifdef HANDLER
volatile u32 device[10];
KEPT HANDLER void handler(void) { volatile u32 *p = device; u32 a = p[8] + 5, b = p[9] + 9; REPEAT }
void interrupt_now(void);
#endif
#ifdef __arm__
KEPT __attribute__((naked)) u32 bare_sum(u32 a, u32 b) { __asm__("adds r0, r0, r1\n bx lr"); }
#elif defined __riscv
KEPT __attribute__((naked)) u32 bare_sum(u32 a, u32 b) { __asm__("add a0, a0, a1\n ret"); }
#else
u32 bare_sum(u32 a, u32 b) { return a + b; }
#endif
APART u32 other_type(word x) { return x + 1; }
u32 (*volatile mistyped)(word) = other_type;

KEPT int run(word arguments) {
  u32 p[10] = {0};
  if (arguments == 2) guarded(48);
  if (arguments == 3) ((u32 (*)(u32 *, u32, u32))mistyped)(p, 1, 2);
  if (arguments == 4) ((u32 (*)(u32 *, u32, u32))((word)table[0] + 4))(p, 1, 2);
  if (arguments > 1 || save_place()) return 0;
  for (u32 i = 0; i < 10; i++) {
    mix(table[i & 7](p, i, sum));
    mix(chosen(i));
#define USE(n) mix(caller##n(p, i, sum)); mix(many##n(i, 2, sum, 4, 5, 6, p[1], 8, 9, i * 3)); \
  mix(frame##n(i, sum)); mix((int)real##n(i + 1.5f, 2.25f * n, p, i, sum));
    FOUR(USE)
    struct record made = {{i, sum, 3, 4, 5, 6, 7, 8, 9, p[2]}};
    made = copied(made, (unsigned long long)i << 32 | sum);
    mix(made.fields[1] + made.fields[9] + p[0]);
    mix(variadic(9, i, 1u, 2u, 3u, 4u, 5u, 6u, 7u, sum));
    mix(sized(i + 6, i, 7) + aligned(i, 3));
    mix(nested(i));
    mix(singled_out(p, i, 5) + bare_sum(i, 8));
  }
#ifdef HANDLER
  interrupt_now();
  mix(device[0] + device[3]);
#endif
#if __SSP__ || __SSP_STRONG__ || __SSP_ALL__
  mix(guarded(16));
#endif
  u32 result = sum;
  print_word(&result);
  return 0;
}
