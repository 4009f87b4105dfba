// Included before every CUDA source: what nvcc provides and clang does not.
#pragma once
#pragma clang system_header

// Defines operator new for the device, which nvcc has built in.
#include <new>
// nvcc includes these. The first puts isfinite and the overloads for float into the global namespace: without
// them, sqrt of a float would be computed as a double on the host.
#include <math.h>
#include <time.h>

// The pass and src/instrument/llvm/managed.rs give these variables their meaning.
#undef __managed__
#define __managed__ __attribute__((device, used, annotate("cudainstr.managed")))

// clang drops these attributes, the first without a word. The pass restores them.
#undef __cluster_dims__
#define __cluster_dims__(...) __attribute__((annotate("nvvm.cluster_dim" __VA_OPT__(, ) __VA_ARGS__)))
#undef __maxnreg__
#define __maxnreg__(count) __attribute__((annotate("nvvm.maxnreg", count)))

#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
#define __CUDACC_VER_BUILD__ 0

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
#define _CG_CLUSTER_INTRINSICS_AVAILABLE
#endif

// CUTLASS drops this attribute when it sees clang. A kernel then copies its tensor maps to local memory, and
// faults on them.
#ifndef CUTLASS_GRID_CONSTANT
#define CUTLASS_GRID_CONSTANT __grid_constant__
#endif

// clang defines min and max for the device alone.
#define CUDAINSTR_EXTREMES(Result, Left, Right)                                                              \
  __host__ inline Result min(Left a, Right b) { return (Result)b < (Result)a || a != a ? b : a; }            \
  __host__ inline Result max(Left a, Right b) { return (Result)a < (Result)b || a != a ? b : a; }
#define CUDAINSTR_EXTREME_PAIR(Wide, Narrow)                                                                 \
  CUDAINSTR_EXTREMES(Wide, Wide, Wide)                                                                       \
  CUDAINSTR_EXTREMES(Narrow, Narrow, Narrow)                                                                 \
  CUDAINSTR_EXTREMES(Wide, Wide, Narrow) CUDAINSTR_EXTREMES(Wide, Narrow, Wide)
CUDAINSTR_EXTREME_PAIR(unsigned, int)
CUDAINSTR_EXTREME_PAIR(unsigned long, long)
CUDAINSTR_EXTREME_PAIR(unsigned long long, long long)
CUDAINSTR_EXTREME_PAIR(double, float)
#undef CUDAINSTR_EXTREME_PAIR
#undef CUDAINSTR_EXTREMES

// The same goes for these.
#define CUDAINSTR_NAMED_EXTREMES(prefix, Type)                                                               \
  __host__ inline Type prefix##min(Type a, Type b) { return min(a, b); }                                     \
  __host__ inline Type prefix##max(Type a, Type b) { return max(a, b); }
CUDAINSTR_NAMED_EXTREMES(u, unsigned)
CUDAINSTR_NAMED_EXTREMES(ll, long long)
CUDAINSTR_NAMED_EXTREMES(ull, unsigned long long)
#undef CUDAINSTR_NAMED_EXTREMES
__host__ inline void sincos(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }
__host__ inline float exp10(float x) { return exp10f(x); }
__host__ inline float erfinv(float x) { return erfinvf(x); }
__host__ inline float j0(float x) { return j0f(x); }
__host__ inline float j1(float x) { return j1f(x); }
__host__ inline float jn(int order, float x) { return jnf(order, x); }
__host__ inline float y0(float x) { return y0f(x); }
__host__ inline float y1(float x) { return y1f(x); }
__host__ inline float yn(int order, float x) { return ynf(order, x); }

// clang declares these for the device and does not define them.
static __device__ inline double nan(const char *) { return __builtin_nan(""); }
static __device__ inline float nanf(const char *) { return __builtin_nanf(""); }

// The cache hints that clang lacks. Each becomes the nearest that it has, which changes no result.
template <class T> __device__ inline T __ldca(const T *from) { return *from; }
template <class T> __device__ inline T __ldlu(const T *from) { return __ldcs(from); }
template <class T, class U> __device__ inline void __stwb(T *to, U value) { *to = value; }
template <class T, class U> __device__ inline void __stcs(T *to, U value) { *to = value; }
template <class T, class U> __device__ inline void __stcg(T *to, U value) { *to = value; }

// nvcc's built-in atomics have the shape of clang's scoped ones.
#define __NV_ATOMIC_RELAXED __ATOMIC_RELAXED
#define __NV_ATOMIC_CONSUME __ATOMIC_CONSUME
#define __NV_ATOMIC_ACQUIRE __ATOMIC_ACQUIRE
#define __NV_ATOMIC_RELEASE __ATOMIC_RELEASE
#define __NV_ATOMIC_ACQ_REL __ATOMIC_ACQ_REL
#define __NV_ATOMIC_SEQ_CST __ATOMIC_SEQ_CST
#define __NV_THREAD_SCOPE_THREAD __MEMORY_SCOPE_SINGLE
#define __NV_THREAD_SCOPE_BLOCK __MEMORY_SCOPE_WRKGRP
#define __NV_THREAD_SCOPE_CLUSTER __MEMORY_SCOPE_DEVICE
#define __NV_THREAD_SCOPE_DEVICE __MEMORY_SCOPE_DEVICE
#define __NV_THREAD_SCOPE_SYSTEM __MEMORY_SCOPE_SYSTEM
#define __nv_atomic_load __scoped_atomic_load
#define __nv_atomic_load_n __scoped_atomic_load_n
#define __nv_atomic_store __scoped_atomic_store
#define __nv_atomic_store_n __scoped_atomic_store_n
#define __nv_atomic_exchange_n __scoped_atomic_exchange_n
#define __nv_atomic_compare_exchange_n __scoped_atomic_compare_exchange_n
#define __nv_atomic_fetch_add __scoped_atomic_fetch_add
#define __nv_atomic_fetch_sub __scoped_atomic_fetch_sub
#define __nv_atomic_fetch_and __scoped_atomic_fetch_and
#define __nv_atomic_fetch_or __scoped_atomic_fetch_or
#define __nv_atomic_fetch_xor __scoped_atomic_fetch_xor
#define __nv_atomic_fetch_min __scoped_atomic_fetch_min
#define __nv_atomic_fetch_max __scoped_atomic_fetch_max
#define __nv_atomic_thread_fence __scoped_atomic_thread_fence
