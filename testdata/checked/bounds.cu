#include "cases.h"
#include <cuda/atomic>
#include <cudainstr_pool.h>

KERNEL off_by_one(int *p, int n) {
  if (fixed ? threadIdx.x < n : threadIdx.x <= n) p[threadIdx.x] = 1; //= out-of-bounds
}
CASE(off_by_one) { off_by_one<fixed><<<1, 128>>>(fresh(100), 100); }

KERNEL before_start(int *out, const int *in) {
  int t = threadIdx.x;
  if (t > 0 || !fixed) out[t] = in[t - 1]; //= out-of-bounds
}
CASE(before_start) { before_start<fixed><<<1, 32>>>(fresh(32), zeroed(32)); }

KERNEL into_neighbour(int *p, long distance) { p[fixed ? 0 : distance] = 1; } //= out-of-bounds
CASE(into_neighbour) {
  int *first = fresh(128), *second = fresh(128);
  into_neighbour<fixed><<<1, 1>>>(first, second - first);
}

KERNEL far_away(int *p, long far) { p[fixed ? 3 : far] = 1; } //= out-of-bounds
CASE(far_away) { far_away<fixed><<<1, 1>>>(fresh(4), 1l << 38); }

KERNEL null_pointer(int *p) { p[threadIdx.x] = 1; } //= out-of-bounds
CASE(null_pointer) { null_pointer<fixed><<<1, 4>>>(fixed ? fresh(4) : nullptr); }

KERNEL bad_index(int *bins, const int *keys) { atomicAdd(&bins[keys[0] + (fixed ? 15 : 16)], 1); } //= out-of-bounds
CASE(bad_index) { bad_index<fixed><<<2, 32>>>(zeroed(16), zeroed(1)); }

KERNEL wide_tail(float4 *out, const float4 *in) { out[threadIdx.x] = in[threadIdx.x]; } //= out-of-bounds
CASE(wide_tail) { wide_tail<fixed><<<1, 8>>>(fresh<float4>(8), (float4 *)zeroed(fixed ? 32 : 30)); }

KERNEL through_table(int **rows) { rows[0][fixed ? 7 : 8] = 1; } //= out-of-bounds
CASE(through_table) {
  int *row = fresh(8), **rows = fresh<int *>(1);
  cudaMemcpy(rows, &row, sizeof row, cudaMemcpyHostToDevice);
  through_table<fixed><<<1, 1>>>(rows);
}

struct View {
  int *data, size;
};
KERNEL in_struct(View view) { view.data[view.size - fixed] = 1; } //= out-of-bounds
CASE(in_struct) { in_struct<fixed><<<1, 1>>>({fresh(64), 64}); }

KERNEL end_pointer(int *begin, int *end) {
  for (int *p = begin; p != end; p++) *p = 1;
  end[fixed ? -1 : 0] = 2; //= out-of-bounds
}
CASE(end_pointer) {
  int *p = fresh(128);
  end_pointer<fixed><<<1, 1>>>(p, p + 128);
}

KERNEL one_based(int *p) { p[threadIdx.x + fixed] = 1; } //= out-of-bounds
CASE(one_based) { one_based<fixed><<<1, 16>>>(fresh(16) - 1); }

KERNEL far_base(int *p, int first) { p[first + threadIdx.x + !fixed] = 1; } //= out-of-bounds
CASE(far_base) {
  int *before = fresh(512), *p = fresh(16), first = p - before - 100;
  far_base<fixed><<<1, 16>>>(p - first, first);
}

KERNEL either(int *small, int *large, int pick) { (threadIdx.x == pick ? small : large)[fixed ? threadIdx.x : 8 + threadIdx.x] = 1; } //= out-of-bounds
CASE(either) { either<fixed><<<1, 4>>>(fresh(4), fresh(16), 2); }

KERNEL managed(char *p) { p[fixed ? 9 : 10] = 1; } //= out-of-bounds
CASE(managed) {
  char *p;
  cudaMallocManaged(&p, 10);
  managed<fixed><<<1, 1>>>(p);
}

KERNEL pinned(short *p) { p[fixed ? 4 : 5] = 1; } //= out-of-bounds
CASE(pinned) {
  short *p;
  cudaMallocHost(&p, 10);
  pinned<fixed><<<1, 1>>>(p);
}

KERNEL pitched(char *p, size_t pitch) { p[pitch * (fixed ? 2 : 3)] = 1; } //= out-of-bounds
CASE(pitched) {
  char *p;
  size_t pitch;
  cudaMallocPitch(&p, &pitch, 100, 3);
  pitched<fixed><<<1, 1>>>(p, pitch);
}

KERNEL next_shared_array(int *out, int shift) {
  __shared__ int first[32], second[32];
  first[threadIdx.x] = second[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = second[0] + first[threadIdx.x + shift]; //= out-of-bounds
}
CASE(next_shared_array) { next_shared_array<fixed><<<1, 32>>>(fresh(32), !fixed); }

__device__ __noinline__ void put(int *array, int index) { array[index] = index; } //= out-of-bounds
KERNEL shared_in_callee(int *out) {
  __shared__ int first[32], second[32];
  put(first, threadIdx.x + !fixed), put(second, threadIdx.x);
}
CASE(shared_in_callee) { shared_in_callee<fixed><<<1, 32>>>(nullptr); }

KERNEL dynamic_shared() {
  extern __shared__ volatile int buffer[];
  buffer[threadIdx.x] = 1; //= out-of-bounds
}
CASE(dynamic_shared) { dynamic_shared<fixed><<<1, 40, fixed ? 160 : 40>>>(); }

KERNEL local_array(int *out, int count) {
  int values[8];
  for (int i = 0; i < count; i++) values[i] = out[i]; //= out-of-bounds
  out[0] = values[out[1]];
}
CASE(local_array) { local_array<fixed><<<1, 1>>>(zeroed(16), fixed ? 8 : 9); }

__constant__ int weights[4], after_weights[4];
KERNEL constant_array(int *out) { out[threadIdx.x] = weights[threadIdx.x] + after_weights[0]; } //= out-of-bounds
CASE(constant_array) { constant_array<fixed><<<1, fixed ? 4 : 5>>>(fresh(8)); }

__device__ int table[6];
KERNEL device_array() { table[threadIdx.x] = 1; } //= out-of-bounds
CASE(device_array) { device_array<fixed><<<1, fixed ? 6 : 7>>>(); }

KERNEL long_copy(char *to, const char *from, size_t bytes) { memcpy(to, from, bytes); } //= out-of-bounds
CASE(long_copy) { long_copy<fixed><<<1, 1>>>(fresh<char>(fixed ? 50 : 49), zeroed<char>(50), 50); }

KERNEL in_assembly(int *p) { asm volatile("st.global.u32 [%0+4], 1;" ::"l"(p + threadIdx.x) : "memory"); } //= out-of-bounds
CASE(in_assembly) { in_assembly<fixed><<<1, 4>>>(fresh(fixed ? 5 : 4)); }

KERNEL heap_block(int index) {
  volatile int *p = (int *)malloc(16);
  p[index] = 1; //= out-of-bounds
  free((void *)p);
}
CASE(heap_block) { heap_block<fixed><<<1, 2>>>(fixed ? 3 : 4); }

KERNEL inside_pool(int *p) { p[threadIdx.x] = 1; } //= out-of-bounds
CASE(inside_pool) {
  int *pool = fresh(1024);
  cudainstr_pool_allocated(pool + 64, 64), cudainstr_pool_allocated(pool + 96, 64);
  inside_pool<fixed><<<1, fixed ? 16 : 17>>>(pool + 64);
}

CASE(host_copy) {
  int host[11] = {};
  cudaMemcpy(fresh(10), host, fixed ? 40 : 44, cudaMemcpyHostToDevice); //= out-of-bounds
}

KERNEL misaligned_word(char *p) { *(int *)(p + (fixed ? 4 : 2) * blockDim.x) = 1; } //= misaligned
CASE(misaligned_word) { misaligned_word<fixed><<<1, 1>>>(fresh<char>(16)); }

KERNEL misaligned_shared(int offset) {
  __shared__ __align__(8) char bytes[32];
  char *place = bytes + offset;
  *(volatile double *)place = 1; //= misaligned
}
CASE(misaligned_shared) { misaligned_shared<fixed><<<1, 1>>>(fixed ? 8 : 4); }

KERNEL after_free(int *p) { *p = 1; } //= use-after-free
CASE(after_free) {
  int *p = fresh(1);
  if (!fixed) cudaFree(p);
  after_free<fixed><<<1, 1>>>(p);
}

KERNEL stale_pointer(int *p) { p[1] = 1; } //= use-after-free
CASE(stale_pointer) {
  int *old = fresh(256);
  cudaFree(old);
  int *next = fresh(256);
  stale_pointer<fixed><<<1, 1>>>(fixed ? next : old);
}

KERNEL stream_ordered(int *p) { *p = 1; } //= use-after-free
CASE(stream_ordered) {
  int *p;
  cudaMallocAsync(&p, 4, nullptr);
  if (!fixed) cudaFreeAsync(p, nullptr);
  stream_ordered<fixed><<<1, 1>>>(p);
  if (fixed) cudaFreeAsync(p, nullptr);
}

KERNEL heap_after_free() {
  volatile int *p = (int *)malloc(8);
  if (!fixed) free((void *)p);
  *p = 1; //= use-after-free
  if (fixed) free((void *)p);
}
CASE(heap_after_free) { heap_after_free<fixed><<<1, 1>>>(); }

KERNEL pool_after_free(int *pool) {
  cudainstr_pool_allocated(pool + 16, 16);
  if (!fixed) cudainstr_pool_freed(pool + 16);
  **(int *volatile *)pool = 1; //= use-after-free
}
CASE(pool_after_free) {
  int *pool = fresh(64), *part = pool + 16;
  cudaMemcpy(pool, &part, sizeof part, cudaMemcpyHostToDevice);
  pool_after_free<fixed><<<1, 1>>>(pool);
}

CASE(double_free) {
  int *p = fresh(1);
  cudaFree(p);
  if (!fixed) cudaFree(p); //= invalid-free
}

CASE(interior_free) { cudaFree(fresh(8) + !fixed); } //= invalid-free

CASE(wrong_free) {
  int *p = fresh(8);
  if (!fixed) cudaFreeHost(p); //= invalid-free
}

KERNEL heap_double_free(void **keep) {
  *keep = malloc(8);
  free(*keep);
  if (!fixed) free(*(void *volatile *)keep); //= invalid-free
}
CASE(heap_double_free) { heap_double_free<fixed><<<1, 1>>>(fresh<void *>(1)); }

struct Shape {
  int sizes[4];
  __device__ __noinline__ int size(int axis) const { return sizes[axis]; } //= out-of-bounds
};

KERNEL array_in_argument(int *out, Shape shape, int next) {
  out[threadIdx.x] = shape.sizes[threadIdx.x] + next; //= out-of-bounds
}
CASE(array_in_argument) { array_in_argument<fixed><<<1, fixed ? 4 : 6>>>(fresh(6), Shape{{1, 2, 3, 4}}, 0); }

#ifndef NVCC_DEBUG
KERNEL before_argument(int *out, const __grid_constant__ Shape shape) {
  out[threadIdx.x] = shape.sizes[int(threadIdx.x) - !fixed]; //= out-of-bounds
}
CASE(before_argument) { before_argument<fixed><<<1, 4>>>(fresh(4), Shape{{1, 2, 3, 4}}); }
#endif

KERNEL argument_written(int *out, Shape shape, int axis) {
  shape.sizes[axis] = 1; //= out-of-bounds
  *out = shape.sizes[threadIdx.x];
}
CASE(argument_written) { argument_written<fixed><<<1, 1>>>(fresh(1), Shape{}, fixed ? 3 : 4); }

KERNEL argument_passed_on(int *out, Shape shape) { out[threadIdx.x] = shape.size(threadIdx.x); }
CASE(argument_passed_on) { argument_passed_on<fixed><<<1, fixed ? 4 : 5>>>(fresh(5), Shape{}); }

// In these three, a loop waits for the outcome of the bad access.
KERNEL retry_past_the_end(int *cells) {
  int *cell = cells + threadIdx.x, wanted;
  int seen = *cell; //= out-of-bounds
  do {
    wanted = seen;
    seen = atomicCAS(cell, wanted, wanted + 2); //= out-of-bounds
  } while (seen != wanted);
}
CASE(retry_past_the_end) { retry_past_the_end<fixed><<<1, fixed ? 4 : 5>>>(zeroed(4)); }

#ifndef NVCC_DEBUG
KERNEL retry_in_shared(int index) {
  __shared__ int cells[4];
  cells[3] = 0;
  while (atomicCAS(&cells[index], 0, 1) != 0) {} //= out-of-bounds
}
CASE(retry_in_shared) { retry_in_shared<fixed><<<1, 1>>>(fixed ? 3 : 4); }
#endif

KERNEL flag_past_the_end(volatile int *flag) {
  if (threadIdx.x == 32) *flag = 1; //= out-of-bounds
  while (*flag != 1) {}             //= out-of-bounds
}
CASE(flag_past_the_end) { flag_past_the_end<fixed><<<1, 33>>>(zeroed(4) + (fixed ? 3 : 4)); }

KERNEL vector_copy_misaligned(float *out, const float *in) {
  *(float4 *)out = *(const float4 *)in; //= misaligned
}
CASE(vector_copy_misaligned) { vector_copy_misaligned<fixed><<<1, 1>>>(fresh<float>(4), zeroed<float>(8) + (fixed ? 4 : 2)); }

#ifndef NVCC_DEBUG
// libcu++ works on the whole word around the byte.
KERNEL byte_atomic(unsigned char *counts) {
  cuda::atomic_ref<unsigned char>(counts[threadIdx.x]).fetch_add(1); //= out-of-bounds
}
CASE(byte_atomic) { byte_atomic<fixed><<<1, fixed ? 5 : 6>>>(zeroed<unsigned char>(5)); }
#endif

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define COPY_PART(to, from, bytes) \
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;\ncp.async.wait_all;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(bytes) : "memory")
#else
#define COPY_PART(to, from, bytes) *(to) = (from)[(bytes) / 4 - 1]
#endif

KERNEL partial_copy(int *out, const int *in, int bytes) {
  __shared__ __align__(16) int s[4];
  COPY_PART(s, in + 4, bytes); //= out-of-bounds
  *out = s[0];
}
CASE(partial_copy) { partial_copy<fixed><<<1, 1>>>(fresh(1), zeroed(6), fixed ? 8 : 12); }
