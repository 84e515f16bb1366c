/* Hooks for the dynamic linker's functions, which go by their return address.
 *
 * GP_TRAMPOLINE defines `symbol`, a function of two arguments. It passes them and its return
 * address to `chooser`, and jumps to the function that this returns, with the stack as the caller
 * left it. */
#ifndef GP_PRELOAD_TRAMPOLINE_H
#define GP_PRELOAD_TRAMPOLINE_H

/* clang-format off */
#if defined(__x86_64__)
#define GP_FIRST_GLIBC "GLIBC_2.2.5"
#define GP_CHOOSE_AND_JUMP(chooser) \
    "endbr64\n" \
    "mov (%rsp), %rdx\n" \
    "sub $24, %rsp\n .cfi_adjust_cfa_offset 24\n" \
    "mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n" \
    "call " chooser "\n" \
    "mov (%rsp), %rdi\n mov 8(%rsp), %rsi\n" \
    "add $24, %rsp\n .cfi_adjust_cfa_offset -24\n" \
    "jmp *%rax\n"
#elif defined(__aarch64__)
#define GP_FIRST_GLIBC "GLIBC_2.17"
#define GP_CHOOSE_AND_JUMP(chooser) \
    "hint 34\n" /* bti c */ \
    "stp x29, x30, [sp, -32]!\n .cfi_adjust_cfa_offset 32\n .cfi_rel_offset x30, 8\n" \
    "stp x0, x1, [sp, 16]\n" \
    "mov x2, x30\n" \
    "bl " chooser "\n" \
    "mov x16, x0\n" \
    "ldp x0, x1, [sp, 16]\n" \
    "ldp x29, x30, [sp], 32\n .cfi_adjust_cfa_offset -32\n .cfi_restore x30\n" \
    "br x16\n"
#endif
#define GP_TRAMPOLINE(symbol, chooser) \
    __asm__(".pushsection .text\n .p2align 4\n .globl " #symbol "\n .type " #symbol ", %function\n" \
            #symbol ":\n .cfi_startproc\n" GP_CHOOSE_AND_JUMP(#chooser) ".cfi_endproc\n" \
            ".size " #symbol ", . - " #symbol "\n .popsection\n")
/* clang-format on */

#endif
