// Bugs that the quick ways of `check` must not let through. A site takes the general hook when it first runs, so each kernel
// is launched without its bug first.
#include "cases.h"
#include <cuda_pipeline.h>

template <bool fixed, class Kernel, class... Pointers>
void launch_twice(Kernel kernel, int blocks, int threads, Pointers... pointers) {
  kernel<<<blocks, threads>>>(false, pointers...);
  kernel<<<blocks, threads>>>(!fixed, pointers...);
}

// The first warp only reads after its barrier, and cannot tell from its own code that the second writes after another.
__global__ void different_barriers(bool bug, int *out) {
  __shared__ int s[64];
  s[threadIdx.x] = threadIdx.x;
  if (threadIdx.x < 32) {
    asm volatile("barrier.sync 0; // the readers'" ::: "memory");
    out[threadIdx.x] = s[threadIdx.x + (bug ? 32 : 0)]; //= race
  } else {
    asm volatile("barrier.sync 0; // the writers'" ::: "memory");
    s[threadIdx.x] = 0; //= race
  }
}
CASE(different_barriers) { launch_twice<fixed>(different_barriers, 1, 64, fresh(32)); }

__global__ void barrier_skipped_at_run_time(bool bug, int *out, int rounds) {
  __shared__ int s[64];
  int sum = 0;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    s[threadIdx.x] = round + threadIdx.x; //= race
    __syncthreads();
    sum += s[63 - threadIdx.x]; //= race
    if (!bug) __syncthreads();
  }
  out[threadIdx.x] = sum;
}
CASE(barrier_skipped_at_run_time) { launch_twice<fixed>(barrier_skipped_at_run_time, 1, 64, fresh(64), 3); }

// What the launch before left in shared memory must not pass for written.
__global__ void unwritten_word_of_a_vector(bool bug, int *out) {
  __shared__ int4 s[32];
  if (!bug || threadIdx.x != 70) ((int *)s)[threadIdx.x] = threadIdx.x;
  __syncthreads();
  int4 four = s[threadIdx.x / 4]; //= uninitialized-read
  out[threadIdx.x] = four.x + four.y + four.z + four.w;
}
CASE(unwritten_word_of_a_vector) { launch_twice<fixed>(unwritten_word_of_a_vector, 1, 128, fresh(128)); }

template <class Piece> __global__ void unwritten_piece(bool bug, int *out) {
  __shared__ int s[16 * sizeof(Piece)];
  if (!bug || threadIdx.x != 5) ((Piece *)s)[threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (sizeof(Piece) == 1) out[threadIdx.x] = s[threadIdx.x / 4] + 1; //= uninitialized-read
  if (sizeof(Piece) == 2) out[threadIdx.x] = s[threadIdx.x / 2] + 1; //= uninitialized-read
}
CASE(unwritten_byte) { launch_twice<fixed>(unwritten_piece<char>, 1, 64, fresh(64)); }
CASE(unwritten_half) { launch_twice<fixed>(unwritten_piece<short>, 1, 64, fresh(64)); }

__global__ void data_like_poison(bool bug, unsigned *out, unsigned value) {
  __shared__ unsigned s[64];
  if (!bug || threadIdx.x) s[threadIdx.x] = value + blockIdx.x * threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = s[63 - threadIdx.x] + 1; //= uninitialized-read
}
CASE(data_like_poison) { launch_twice<fixed>(data_like_poison, 1, 64, fresh<unsigned>(64), 0xa7a7a7a7); }

__global__ void vector_over_a_read_word(bool bug, int *out) {
  __shared__ int4 s[64];
  s[threadIdx.x] = {1, 2, 3, int(threadIdx.x)};
  __syncthreads();
  out[threadIdx.x] = ((int *)s)[4 * (63 - threadIdx.x) + 2]; //= race
  if (!bug) __syncthreads();
  s[threadIdx.x] = {int(threadIdx.x), 5, 6, 7}; //= race
  __syncthreads();
  out[threadIdx.x] += ((int *)s)[threadIdx.x];
}
CASE(vector_over_a_read_word) { launch_twice<fixed>(vector_over_a_read_word, 1, 64, fresh(64)); }

// The first reader is the writer itself, so only the note of the second shows the race.
__global__ void second_reader_of_a_vector(bool bug, float *out) {
  __shared__ float4 s[64];
  s[threadIdx.x] = {1, 2, 3, float(threadIdx.x)};
  __syncthreads();
  float4 four = s[bug ? threadIdx.x & ~1 : threadIdx.x]; //= race
  float sum = four.x + four.y + four.z + four.w;
  if (threadIdx.x % 2 == 0) s[threadIdx.x].z = sum; //= race
  __syncthreads();
  out[threadIdx.x] = sum + s[63 - threadIdx.x].z;
}
CASE(second_reader_of_a_vector) { launch_twice<fixed>(second_reader_of_a_vector, 1, 64, fresh<float>(64)); }

__global__ void read_after_the_warps_barrier(bool bug, int *out) {
  __shared__ int s[32];
  s[threadIdx.x] = threadIdx.x;
  __syncwarp();
  int other = s[threadIdx.x ^ 1]; //= race
  if (!bug) __syncwarp();
  s[threadIdx.x] = other; //= race
  __syncwarp();
  out[threadIdx.x] = s[threadIdx.x ^ 2];
}
CASE(read_after_the_warps_barrier) { launch_twice<fixed>(read_after_the_warps_barrier, 1, 32, fresh(32)); }

__global__ void shared_bytes_collide(bool bug, int *out) {
  __shared__ int s[32];
  if (threadIdx.x < 32) s[threadIdx.x] = 0;
  __syncthreads();
  ((char *)s)[threadIdx.x % 32 * 4 + (bug ? 0 : threadIdx.x / 32)] = threadIdx.x + 1; //= race
  __syncthreads();
  out[threadIdx.x] = s[threadIdx.x / 4];
}
CASE(shared_bytes_collide) { launch_twice<fixed>(shared_bytes_collide, 1, 64, fresh(64)); }

__global__ void counter_cleared_too_late(bool bug, int *out) {
  __shared__ int counts[32];
  if (threadIdx.x == 0) counts[out[0]] = 0; //= race
  if (!bug) __syncthreads();
  if (threadIdx.x >= 32) atomicAdd(&counts[out[0]], threadIdx.x); //= race
  __syncthreads();
  if (threadIdx.x == 0) out[1] = counts[out[0]];
}
CASE(counter_cleared_too_late) { launch_twice<fixed>(counter_cleared_too_late, 1, 64, zeroed(2)); }

__global__ void sum_read_too_early(bool bug, int *sums, int *out) {
  if (blockIdx.x > 0) atomicAdd(&sums[threadIdx.x], blockIdx.x); //= race
  if (blockIdx.x == 0) out[threadIdx.x] = sums[threadIdx.x + (bug ? 0 : 32)]; //= race
}
CASE(sum_read_too_early) { launch_twice<fixed>(sum_read_too_early, 4, 32, zeroed(64), fresh(32)); }

__global__ void vectors_overlap_a_word(bool bug, int4 *out) {
  if (blockIdx.x == 0) out[threadIdx.x] = {bug, 2, 3, int(threadIdx.x)}; //= race
  if (blockIdx.x == 1) ((int *)out)[4 * (threadIdx.x + (bug ? 0 : 32)) + 2] = -1; //= race
}
CASE(vectors_overlap_a_word) { launch_twice<fixed>(vectors_overlap_a_word, 2, 32, fresh<int4>(64)); }

__global__ void vectors_in_place(bool bug, double2 *values) {
  double2 two = values[bug ? threadIdx.x ^ 32 : threadIdx.x]; //= race
  values[threadIdx.x] = {two.y + 1, two.x + 2}; //= race
}
CASE(vectors_in_place) { launch_twice<fixed>(vectors_in_place, 1, 64, zeroed<double2>(64)); }

// The words under each copy were last written by different lanes.
__global__ void copy_over_read_words(bool bug, int *out, const int4 *in) {
  __shared__ int4 s[64];
  for (int word = threadIdx.x; word < 256; word += 64) ((int *)s)[word] = word;
  __syncthreads();
  int seen = ((int *)s)[4 * (63 - threadIdx.x) + 1]; //= race
  if (!bug) __syncthreads();
  __pipeline_memcpy_async(&s[threadIdx.x], &in[threadIdx.x], sizeof(int4)); //= race
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  int4 four = s[63 - threadIdx.x];
  out[threadIdx.x] = seen + four.x + four.y + four.z + four.w;
}
CASE(copy_over_read_words) { launch_twice<fixed>(copy_over_read_words, 1, 64, fresh(64), zeroed<int4>(64)); }

// Once a launch has written a buffer, it is searched for what is left, and its reads may be spared the shadow.
__global__ void write_bytes_but(char *bytes, int count, int left_out) {
  for (int index = threadIdx.x; index < count; index += blockDim.x)
    if (index != left_out) bytes[index] = index % 3 ? 0xa7 : index;
}
template <int line> __global__ void sum_bytes(int *out, const char *bytes, int count) {
  int sum = 0;
#pragma unroll 1
  for (int index = threadIdx.x; index < count; index += blockDim.x) {
    if (line == 0) sum += bytes[index]; //= uninitialized-read
    if (line == 1) sum += bytes[index]; //= uninitialized-read
    if (line == 2) sum += bytes[index]; //= uninitialized-read
  }
  out[threadIdx.x] = sum;
}
template <bool fixed, int line> void sum_after_writing(int count, int left_out) {
  char *bytes = fresh<char>(count);
  write_bytes_but<<<1, 64>>>(bytes, count, fixed ? -1 : left_out);
  sum_bytes<line><<<1, 64>>>(fresh(64), bytes, count);
}
CASE(first_byte_left_out) { sum_after_writing<fixed, 0>(100, 0); }
CASE(middle_byte_left_out) { sum_after_writing<fixed, 1>(40000, 23456); }
CASE(last_byte_left_out) { sum_after_writing<fixed, 2>(1003, 1002); }

// Half of the buffer is never written, so each load has its hook. Only the second launch makes both pointers one.
__global__ void partly_written_alias(int *out, const int *in) {
  out[threadIdx.x] = in[63 - threadIdx.x] + 1; //= race
}
CASE(partly_written_alias) {
  int *one = fresh(128), *other = fresh(128);
  cudaMemset(one, 0, 64 * sizeof(int));
  partly_written_alias<<<1, 64>>>(other, one);
  partly_written_alias<<<1, 64>>>(fixed ? other : one, one);
}

__global__ void copied_while_written(bool bug, int *out, int4 *values) {
  __shared__ int4 s[32];
  if (blockIdx.x == 1) values[threadIdx.x + (bug ? 0 : 32)].z = 1; //= race
  if (blockIdx.x == 1) return;
  __pipeline_memcpy_async(&s[threadIdx.x], &values[threadIdx.x], sizeof(int4)); //= race
  __pipeline_commit();
  __pipeline_wait_prior(0);
  out[threadIdx.x] = s[threadIdx.x].z;
}
CASE(copied_while_written) { launch_twice<fixed>(copied_while_written, 2, 32, fresh(32), zeroed<int4>(64)); }

// Which of its members the kernel writes through decides whether reads need records.
struct Ends {
  int step;
  const int *from;
  int *to;
};
__global__ void through_members(bool bug, Ends apart, Ends same) {
  int t = threadIdx.x;
  if (bug)
    same.to[t] = same.from[(t + same.step) % 64] + 1; //= race
  else
    apart.to[t] = apart.from[(t + apart.step) % 64] * 3;
}
CASE(through_members) {
  int *both = zeroed(64);
  launch_twice<fixed>(through_members, 1, 64, Ends{32, zeroed(64), fresh(64)}, Ends{32, both, both});
}

// The address comes from memory, so only the end of the block's shared memory bounds it.
__global__ void numbered_address(bool bug, volatile unsigned *address) {
  __shared__ int s[32];
  *address = __cvta_generic_to_shared(s) + (bug ? 4096 : 124);
  asm volatile("st.shared.u32 [%0], 1;" ::"r"(*address) : "memory"); //= out-of-bounds
}
CASE(numbered_address) { launch_twice<fixed>(numbered_address, 1, 1, fresh<unsigned>(1)); }
