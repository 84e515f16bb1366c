/* Small things that every part of the library uses. */
#ifndef GP_CORE_BASE_H
#define GP_CORE_BASE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GP_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define GP_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define GP_INLINE static inline __attribute__((always_inline))
#define GP_NOINLINE __attribute__((noinline))
/* For variables: saves the hit path a load through the GOT. */
#define GP_HIDDEN __attribute__((visibility("hidden")))

/* Names a local variable whose address is passed to `function` when its block is left. */
#define GP_AT_END(function) GP_JOIN(scoped_, __LINE__) __attribute__((cleanup(function), unused))
#define GP_JOIN(one, other) GP_JOIN_EXPANDED(one, other)
#define GP_JOIN_EXPANDED(one, other) one##other

#define GP_PEEK(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)

#define GP_MIB ((size_t)1 << 20)
#define GP_GIB ((size_t)1 << 30)

static inline size_t gp_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t gp_max(size_t a, size_t b) {
    return a > b ? a : b;
}

/* a - b, or 0. */
static inline size_t gp_excess(size_t a, size_t b) {
    return a > b ? a - b : 0;
}

static inline size_t gp_round_up(size_t size, size_t step) {
    return (size + step - 1) / step * step;
}

/* Fibonacci hashing: use the top bits. */
static inline uint64_t gp_hash(uint64_t key) {
    return key * 0x9E3779B97F4A7C15U;
}

#endif
