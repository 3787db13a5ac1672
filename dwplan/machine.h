/* One-line access to the CPU, for the executor. */
#include <stdint.h>

#if defined(__x86_64__)
#include <cpuid.h>
#define cpuid(leaf, subleaf, index) ({ unsigned r[4] = {0}; __get_cpuid_count(leaf, subleaf, r, r + 1, r + 2, r + 3); r[index]; })
/* Reading XCR0 faults unless the operating system has set the OSXSAVE bit. */
#define xcr0() ({ unsigned low = 0; if (cpuid(1, 0, 2) >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx"); low; })
#define hwcap() 0
#define hwcap2() 0
#define PLAIN_FLOAT_MODE 0x1f80 /* round to nearest, keep subnormals, trap nothing */
#define get_float_mode() __builtin_ia32_stmxcsr()
#define set_float_mode(mode) __builtin_ia32_ldmxcsr(mode)
#define finish_streaming() __builtin_ia32_sfence()
#define relax() __builtin_ia32_pause() /* a spinning thread leaves its core to its sibling */
#elif defined(__aarch64__)
#define cpuid(leaf, subleaf, index) 0
#define xcr0() 0
#ifdef __linux__
#include <sys/auxv.h>
#define hwcap() getauxval(AT_HWCAP)
#define hwcap2() getauxval(AT_HWCAP2)
#else
#define hwcap() (1 << 20) /* Linux's bit for dot products, which every Arm Mac has */
#define hwcap2() 0
#endif
#define PLAIN_FLOAT_MODE 0
#define get_float_mode() ({ uint64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); mode; })
#define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)))
#define finish_streaming() ((void)0)
#define relax() __asm__ volatile("yield")
#else
#error "dwplan builds for x86-64 and 64-bit Arm"
#endif

#define atomic_add(p, n) __atomic_add_fetch(p, n, __ATOMIC_RELAXED)
#define atomic_get(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define atomic_set(p, value) __atomic_store_n(p, value, __ATOMIC_RELAXED)
#define atomic_replace(p, old, value) __sync_bool_compare_and_swap(p, old, value)
/* What a thread wrote before it published is visible to any that acquires the new count. */
#define atomic_publish(p, n) __atomic_add_fetch(p, n, __ATOMIC_RELEASE)
#define atomic_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
