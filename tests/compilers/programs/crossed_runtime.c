// What crossed.c needs of a C library, on Linux's system calls. No policy applies to this file.
typedef unsigned long word;
enum { CANARY_IS_DEAD = 77 };
int run(word arguments);
word __stack_chk_guard = (word)0x5ec2e75ec2e75e00;
static word thread_block[16], side_stack[4096];
void *__safestack_unsafe_stack_ptr = side_stack + 4096;

#if __x86_64__
enum { WRITE = 1, EXIT = 60 };
#define CALL(n, a, b, c) __asm__ volatile("syscall" : "+a"(n) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory")
__asm__(".globl _start, __x86_return_thunk, __x86_indirect_thunk_r11\n_start: mov (%rsp), %rdi\n call begin\n"
        "__x86_return_thunk: ret\n__x86_indirect_thunk_r11: jmp *%r11");
#elif __i386__
enum { WRITE = 4, EXIT = 1 };
#define CALL(n, a, b, c) __asm__ volatile("int $0x80" : "+a"(n) : "b"(a), "c"(b), "d"(c) : "memory")
__asm__(".globl _start\n_start: mov (%esp), %eax\n sub $12, %esp\n push %eax\n call begin");
#elif __ARM_ARCH_8_1M_MAIN__
// Only a whole board is emulated for this architecture, so it has a vector table and semihosting.
enum { WRITE = 3, EXIT = 0x18 };
#define CALL(n, a, b, c) \
  for (word i = 0; i < 4; i++) { \
    register word operation __asm__("r0") = n, argument __asm__("r1") = n == EXIT ? 0x20026 : b + i; \
    __asm__ volatile("bkpt 0xab" : "+r"(operation) : "r"(argument) : "memory"); \
  }
__asm__(".section .vectors, \"a\"\n.word 0x80000, _start\n.text\n.globl _start\n.type _start, %function\n"
        "_start: ldr r0, =0xe000ed88\n mov r1, #0xf00000\n str r1, [r0]\n movs r0, #1\n bl begin\n.ltorg");
#else
#if __aarch64__
enum { WRITE = 64, EXIT = 93 };
#define REGISTERS(X) X("x8", "x0", "x1", "x2", "svc 0")
__asm__(".globl _start\n_start: hint 34\n ldr x0, [sp]\n sub x18, sp, #65536\n bl begin");
#elif __arm__
enum { WRITE = 4, EXIT = 1 };
#define REGISTERS(X) X("r3", "r0", "r1", "r2", "push {r7}\n mov r7, r3\n svc 0\n pop {r7}")
__asm__(".globl _start\n.type _start, %function\n_start: ldr r0, [sp]\n bl begin");
__attribute__((weak)) void handler(void);
void interrupt_now(void) { handler(); }
#else
enum { WRITE = 64, EXIT = 93 };
#if __riscv_32e
#define REGISTERS(X) X("t0", "a0", "a1", "a2", "ecall")
#else
#define REGISTERS(X) X("a7", "a0", "a1", "a2", "ecall")
#endif
// The test turns the handler's mret into ret. It must leave the temporary registers as they were.
__asm__(".globl _start, interrupt_now\n.weak handler\n_start: lw a0, 0(sp)\n li gp, 65536\n sub gp, sp, gp\n call begin\n"
        "interrupt_now: mv a1, ra\n li t0, 5\n li t1, 5\n la a2, handler\n jalr a2\n mv ra, a1\n"
        " bne t0, t1, 1f\n addi t0, t0, -5\n bnez t0, 1f\n ret\n1: unimp");
#endif
#define IN_REGISTERS(number, first, second, third, text) \
  register word r __asm__(number) = n, x __asm__(first) = a, y __asm__(second) = b, z __asm__(third) = c; \
  __asm__ volatile(text : "+r"(x) : "r"(r), "r"(y), "r"(z) : "memory")
#define CALL(n, a, b, c) REGISTERS(IN_REGISTERS)
#endif

static void system_call(word n, word a, word b, word c) { CALL(n, a, b, c); }
void print_word(unsigned *value) { system_call(WRITE, 1, (word)value, sizeof *value); }
int save_place(void) { return 0; }
void __stack_chk_fail(void) { system_call(EXIT, CANARY_IS_DEAD, 0, 0); }
void __stack_chk_fail_local(void) { __stack_chk_fail(); }

void begin(word arguments) {
#if __x86_64__
  thread_block[0] = (word)(thread_block);
  thread_block[5] = __stack_chk_guard;
  system_call(158, 0x1002, (word)thread_block, 0);  // Points fs at the block.
#endif
  system_call(EXIT, run(arguments), 0, 0);
}

void *memcpy(void *to, const void *from, __SIZE_TYPE__ n) {
  for (word i = 0; i < n; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
  return to;
}
void *memset(void *to, int value, __SIZE_TYPE__ n) {
  for (word i = 0; i < n; i++) ((volatile char *)to)[i] = value;
  return to;
}
#if __arm__
#define ALIGNED_FORMS(n) \
  void __aeabi_memcpy##n(void *to, const void *from, word size) { memcpy(to, from, size); } \
  void __aeabi_memclr##n(void *to, word size) { memset(to, 0, size); } \
  void __aeabi_memset##n(void *to, word size, int value) { memset(to, value, size); }
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
ALIGNED_FORMS() ALIGNED_FORMS(4) ALIGNED_FORMS(8)
#endif
