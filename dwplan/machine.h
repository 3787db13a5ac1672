/* One-line access to the CPU, for the executor. */
#include <stdint.h>

#if defined(__x86_64__)
#define cpu_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define cpu_has_avx512() (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#define cpu_has_dot() __builtin_cpu_supports("avx512vnni")
#define PLAIN_FLOAT_MODE 0x1f80 /* round to nearest, keep subnormals, trap nothing */
#define get_float_mode() __builtin_ia32_stmxcsr()
#define set_float_mode(mode) __builtin_ia32_ldmxcsr(mode)
#define finish_streaming() __builtin_ia32_sfence()
#elif defined(__aarch64__)
#define cpu_has_avx2() 0
#define cpu_has_avx512() 0
#ifdef __linux__
#include <sys/auxv.h>
#define cpu_has_dot() ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
#else
#define cpu_has_dot() 1 /* every Apple Arm CPU does */
#endif
#define PLAIN_FLOAT_MODE 0
#define get_float_mode() ({ uint64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); mode; })
#define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)))
#define finish_streaming() ((void)0)
#else
#error "dwplan builds for x86-64 and 64-bit Arm"
#endif

#define atomic_add(p, n) __atomic_add_fetch(p, n, __ATOMIC_RELAXED)
#define atomic_get(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define atomic_set(p, value) __atomic_store_n(p, value, __ATOMIC_RELAXED)
