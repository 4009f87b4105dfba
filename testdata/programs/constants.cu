// Stores a constant and a loaded value of every kind of type. The hooks are given both, and the back end passes a
// constant in ways of its own. It prints how many arrive wrong.
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <class T> struct Maker;
#define KIND(T, ...) \
  template <> struct Maker<T> { \
    __host__ __device__ static T make() { return __VA_ARGS__; } \
  };

typedef float Floats2 __attribute__((vector_size(8)));
typedef char Bytes8 __attribute__((vector_size(8)));
typedef short Shorts2 __attribute__((vector_size(4)));
typedef int Ints8 __attribute__((vector_size(32)));

KIND(bool, true)
KIND(char, -3)
KIND(short, -300)
KIND(float, 1.5f)
KIND(double, -2.25)
KIND(void *, (void *)64)
KIND(__int128, __int128(5) << 70 | 9)
KIND(__half, __half(1.5f))
KIND(__nv_bfloat162, __nv_bfloat162(__nv_bfloat16(1.f), __nv_bfloat16(2.f)))
KIND(char2, {1, -2})
KIND(char4, {1, -2, 3, 0})
KIND(short2, {99, 0})
KIND(short4, {1, -2, 3, 4})
KIND(int2, {99, 0})
KIND(int4, {1, 2, 3, -4})
KIND(float2, {1, -2})
KIND(float3, {1, 2, 3})
KIND(float4, {1, 2, 0, 4})
KIND(double2, {1, -2})
KIND(Floats2, Floats2{0, 3})
KIND(Bytes8, Bytes8{1, 2, 3, 4, 5, 6, 7, -8})
KIND(Shorts2, Shorts2{-1, 2})
KIND(Ints8, Ints8{1, 2, 3, 4, 5, 6, 7, 8})

template <class T> __global__ void store(T *constants) { constants[threadIdx.x] = Maker<T>::make(); }
template <class T> __global__ void copy(T *to, const T *from) { to[threadIdx.x] = from[threadIdx.x]; }

template <class T> int wrong() {
  T *memory, found, expected = Maker<T>::make();
  cudaMalloc(&memory, 4 * sizeof(T));
  store<<<1, 2>>>(memory);
  copy<<<1, 2>>>(memory + 2, memory);
  cudaMemcpy(&found, memory + 3, sizeof(T), cudaMemcpyDeviceToHost);
  return memcmp(&found, &expected, sizeof(T)) != 0;
}

template <class... T> int all_wrong() { return (wrong<T>() + ...); }

int main() {
  printf("%d wrong\n", all_wrong<bool, char, short, float, double, void *, __int128, __half, __nv_bfloat162, char2, char4, short2, short4, int2, int4, float2, float3, float4, double2, Floats2, Bytes8, Shorts2, Ints8>());
}
