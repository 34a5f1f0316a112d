// Idioms of constant-time code. No option of the default class may add a branch to any of them.
typedef unsigned char u8;
typedef unsigned u32;
typedef unsigned long long u64;
void accept(void);
void reject(u32);
u32 use(u32);

void both(int a, int b, int c, int d) { if ((a == b) & (c == d)) accept(); }
void either(int a, int b, int c, int d) { if ((a != b) | (c > d)) accept(); }
void three(const u32 *p, u32 a, u32 b, u32 c) { if ((p[0] == a) & (p[1] < b) & (p[2] != c)) accept(); }
void or_of_differences(u32 a, u32 b, u32 c, u32 d) { if (((a ^ b) | (c ^ d)) == 0) accept(); }
void both_computed(u32 a, u32 b, u32 c, u32 d) { if (a == b && (c ^ a) < d) accept(); }
u32 in_range(u32 x, u32 low, u32 high) { return (x >= low) & (x <= high); }
u32 pick(int c, u32 a, u32 b) { return c ? a : b; }
u32 pick_less(u32 x, u32 y, u32 a, u32 b) { return x < y ? a : b; }
u32 pick_sum(u32 x, u32 y, u32 a, u32 b) { return x < y ? a + x : b ^ y; }
u32 pick_long(u32 x, u32 y, u32 a, u32 b) { return x < y ? (a + x) ^ 5 : (b ^ y) + 9; }
u32 pick_loaded(const u32 *p, u32 x) { u32 a = p[0], b = p[1]; return x & 1 ? a : b; }
u32 pick_computed(u32 x, u32 a, u32 b) { u32 m = a * b + 3, n = (a ^ b) * 7; return x ? m : n; }
u32 pick_both(u32 a, u32 b, u32 c, u32 d) { return a < b && c < d ? a : d; }
u32 pick_if_any(u32 a, u32 b, u32 c, u32 d) { return a == b || c + 3 < d ? a : d; }
u32 both_sums(u32 a, u32 b, u32 c, u32 d) { return a < b && (c ^ a) < d; }
u32 pick_assigned(u32 x, u32 a, u32 b) { if (x < 9) a = (a + b) ^ x; return a; }
u32 pick_two(u32 x, u32 a, u32 b) { if (x < 9) { a += 4; b ^= 3; } return a * b; }
u32 pick_shared(u32 x, u32 a, u32 b) { return x < 9 ? (a * b ^ 77) + 1 : (a * b ^ 77) - x; }
u32 pick_case(u32 x) { switch (x) { case 2: case 6: return 4; default: return 9; } }
u32 pick_among(u32 x) { switch (x & 3) { case 0: return 7; case 1: return 2; case 2: return 9; default: return 4; } }
u32 pick_range(u32 x, u32 a, u32 b) { switch (x) { case 4: case 5: case 6: case 7: case 8: return a; } return b; }
void if_vowel(u32 c) { if ((c == 1) | (c == 5) | (c == 9) | (c == 15)) accept(); }
u32 pick_twice(u32 x, u32 a, u32 b) { return use(x ? a : b) + (x ? b : 7); }
u64 pick_wide(u64 x, u64 y, u64 a, u64 b) { return x < y ? a : b; }
u32 pick_of_three(u32 x, u32 a, u32 b, u32 c) { return x == 1 ? a : x == 2 ? b : c; }
u32 pick_constant(u32 x) { return x == 3 ? 10 : x == 9 ? 20 : 5; }
u32 masked(u32 bit, u32 a, u32 b) { u32 m = -(bit & 1); return (a & m) | (b & ~m); }
u32 masked_equal(u32 x, u32 y, u32 a, u32 b) { u32 m = -(u32)(x == y); return b ^ ((a ^ b) & m); }
u32 masked_sign(int x, u32 a) { return a & (u32)(x >> 31); }
u32 is_zero(u32 x) { return (~x & (x - 1)) >> 31; }
u32 less(u32 a, u32 b) { return (a ^ ((a ^ b) | ((a - b) ^ b))) >> 31; }
int sign(int a, int b) { return (a > b) - (a < b); }
int minimum(int a, int b) { return a < b ? a : b; }
u32 maximum(u32 a, u32 b) { return a > b ? a : b; }
int magnitude(int a) { return a < 0 ? -a : a; }
int clamp(int x, int low, int high) { return x < low ? low : x > high ? high : x; }
u32 reduce(u32 x, u32 q) { if (x >= q) x -= q; return x; }
u32 reduce_masked(u32 x) { x -= 3329; return x + (3329 & (u32)((int)x >> 31)); }
u64 add_with_carry(u64 a, u64 b, u64 *out) { *out = a + b; return *out < a; }
u32 hex_digit(u32 n) { return n + (n > 9 ? 'a' - 10 : '0'); }
u32 is_space(u32 c) { return (c == ' ') | (c == '\t') | (c == '\n') | (c == '\r'); }
void if_space(u32 c) { if ((c == ' ') | (c == 200) | (c == '\n') | (c == 999)) accept(); }
void if_digit(u32 c) { if ((c == 4) | (c == 5) | (c == 6) | (c == 7)) accept(); }
void sort_two(int *p) { int a = p[0], b = p[1]; p[0] = a < b ? a : b; p[1] = a < b ? b : a; }
void swap_if(u32 bit, u32 *a, u32 *b) { u32 t = (*a ^ *b) & -bit; *a ^= t; *b ^= t; }
void select_then_test(u32 x, u32 a) { u32 v = x & 1 ? a : 0; if (v > 4) reject(v); }

void swap_all(u32 bit, u32 *a, u32 *b) {
  u32 m = -(u32)(bit != 0);
  for (int i = 0; i < 64; i++) { u32 t = (a[i] ^ b[i]) & m; a[i] ^= t; b[i] ^= t; }
}
void copy_if(int c, u8 *to, const u8 *from) {
  for (int i = 0; i < 32; i++) { u8 a = to[i], b = from[i]; to[i] = c ? b : a; }
}
u32 look_up(const u32 *table, u32 index) {
  u32 found = 0;
  for (u32 i = 0; i < 64; i++) found |= table[i] & -(u32)(i == index);
  return found;
}
u32 differ(const u8 *a, const u8 *b) {
  u32 d = 0;
  for (int i = 0; i < 64; i++) d |= a[i] ^ b[i];
  return d != 0;
}
int all_equal(const u32 *a, const u32 *b) {
  int ok = 1;
  for (int i = 0; i < 40; i++) ok &= a[i] == b[i];
  return ok;
}
u32 largest(const u32 *p) {
  u32 best = 0;
  for (int i = 0; i < 100; i++) best = p[i] > best ? p[i] : best;
  return best;
}
u32 power(u32 base, u32 exponent) {
  u32 result = 1;
  for (int i = 0; i < 32; i++) { u32 next = result * base; result = exponent >> i & 1 ? next : result; base *= base; }
  return result;
}
void expand(short *out, const u8 *bits) {
  for (int i = 0; i < 256; i++) out[i] = -(short)(bits[i / 8] >> i % 8 & 1) & 1665;
}
