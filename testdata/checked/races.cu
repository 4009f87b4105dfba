#include "cases.h"
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda_pipeline.h>

KERNEL read_after_write(int *out) {
  __shared__ int s[64];
  s[threadIdx.x] = threadIdx.x; //= race
  if (fixed) __syncthreads();
  out[threadIdx.x] = s[63 - threadIdx.x]; //= race
}
CASE(read_after_write) { read_after_write<fixed><<<1, 64>>>(fresh(64)); }

KERNEL write_after_read(int *out, int rounds) {
  __shared__ int s[64];
  int sum = 0;
  for (int round = 0; round < rounds; round++) {
    s[threadIdx.x] = round + threadIdx.x; //= race
    __syncthreads();
    sum += s[63 - threadIdx.x]; //= race
    if (fixed) __syncthreads();
  }
  out[threadIdx.x] = sum;
}
CASE(write_after_read) { write_after_read<fixed><<<1, 64>>>(fresh(64), 3); }

KERNEL write_after_write(int *out) {
  __shared__ int winner;
  if (fixed ? threadIdx.x == 0 : threadIdx.x % 32 == 0) winner = threadIdx.x + 1; //= race
  __syncthreads();
  out[threadIdx.x] = winner;
}
CASE(write_after_write) { write_after_write<fixed><<<1, 64>>>(fresh(64)); }

KERNEL lanes_collide(int *out) { out[fixed ? threadIdx.x : threadIdx.x / 2] = threadIdx.x; } //= race
CASE(lanes_collide) { lanes_collide<fixed><<<1, 32>>>(fresh(32)); }

KERNEL within_warp(int *out) {
  __shared__ int s[32];
  s[threadIdx.x] = threadIdx.x; //= race
  if (fixed) __syncwarp();
  out[threadIdx.x] = s[threadIdx.x ^ 1]; //= race
}
CASE(within_warp) { within_warp<fixed><<<1, 32>>>(fresh(32)); }

KERNEL warp_barrier_too_narrow(int *out) {
  __shared__ int s[64];
  s[threadIdx.x] = threadIdx.x; //= race
  __syncwarp();
  out[threadIdx.x] = s[threadIdx.x ^ (fixed ? 16 : 32)]; //= race
}
CASE(warp_barrier_too_narrow) { warp_barrier_too_narrow<fixed><<<1, 64>>>(fresh(64)); }

KERNEL half_warp(int *out) {
  __shared__ int s[32];
  s[threadIdx.x] = threadIdx.x; //= race
  if (threadIdx.x >= 16) return;
  __syncwarp(0xffff);
  out[threadIdx.x] = s[threadIdx.x ^ (fixed ? 8 : 16)]; //= race
}
CASE(half_warp) { half_warp<fixed><<<1, 32>>>(fresh(32)); }

KERNEL scan(int *out, int steps) {
  __shared__ int s[64];
  int t = threadIdx.x;
  s[t] = 1;
  for (int step = 1; step < steps; step *= 2) {
    __syncthreads();
    int left = t >= step ? s[t - step] : 0; //= race
    if (fixed) __syncthreads();
    s[t] += left; //= race
  }
  out[t] = s[t];
}
CASE(scan) { scan<fixed><<<1, 64>>>(fresh(64), 64); }

KERNEL reset_after_broadcast(int *out) {
  __shared__ int total;
  if (threadIdx.x == 0) total = out[0];
  __syncthreads();
  out[threadIdx.x] = total; //= race
  if (fixed) __syncthreads();
  if (threadIdx.x == 31) total = 0; //= race
  __syncthreads();
  out[threadIdx.x] += total;
}
CASE(reset_after_broadcast) { reset_after_broadcast<fixed><<<1, 32>>>(zeroed(32)); }

KERNEL bytes(char *out) {
  __shared__ char s[64];
  s[threadIdx.x] = threadIdx.x; //= race
  if (fixed) __syncthreads();
  out[threadIdx.x] = s[63 - threadIdx.x]; //= race
}
CASE(bytes) { bytes<fixed><<<1, 64>>>(fresh<char>(64)); }

KERNEL histogram(int *bins) {
  if (fixed) atomicAdd(&bins[threadIdx.x % 4], threadIdx.x);
  if (!fixed) bins[threadIdx.x % 4] += threadIdx.x; //= race
}
CASE(histogram) { histogram<fixed><<<2, 64>>>(zeroed(4)); }

KERNEL in_place(int *out, const int *in) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int mirrored = in[127 - i]; //= race
  out[i] = mirrored + i;      //= race
}
CASE(in_place) {
  int *p = zeroed(128);
  in_place<fixed><<<2, 64>>>(fixed ? fresh(128) : p, p);
}

KERNEL block_barrier_too_narrow(int *p, int *out) {
  int i = blockIdx.x * 32 + threadIdx.x;
  p[i] = i; //= race
  __syncthreads();
  out[i] = p[i ^ (fixed ? 1 : 32)]; //= race
}
CASE(block_barrier_too_narrow) { block_barrier_too_narrow<fixed><<<2, 32>>>(zeroed(64), fresh(64)); }

KERNEL distant_blocks(int *p) {
  if (blockIdx.x == 0 || (!fixed && blockIdx.x == gridDim.x - 1)) *p = blockIdx.x + 1; //= race
}
CASE(distant_blocks) { distant_blocks<fixed><<<6000, 1>>>(zeroed(1)); }

__device__ int visits;
KERNEL device_variable() {
  if (fixed) atomicAdd(&visits, 1);
  if (!fixed) visits += 1 + blockIdx.x; //= race
}
CASE(device_variable) { device_variable<fixed><<<2, 1>>>(); }

KERNEL cleared_in_kernel(int *sum) {
  if (!fixed && blockIdx.x == 0) *sum = 0; //= race
  atomicAdd(sum, 1);                       //= race
}
CASE(cleared_in_kernel) { cleared_in_kernel<fixed><<<2, 1>>>(zeroed(1)); }

KERNEL atomic_too_narrow(int *p) { atomicAdd_block(p + (fixed ? blockIdx.x : 0), 1); } //= race
CASE(atomic_too_narrow) { atomic_too_narrow<fixed><<<2, 64>>>(zeroed(2)); }

// `fence` is 0 for none, 1 for the block, and 2 for the device.
__device__ __forceinline__ void signal(int *flag, int fence) {
  if (fence == 1) __threadfence_block();
  if (fence == 2) __threadfence();
  atomicExch(flag, 1);
}
__device__ __forceinline__ void await(int *flag) {
  while (!atomicAdd(flag, 0)) {}
  __threadfence();
}

KERNEL flag_without_fence(int *p) {
  if (blockIdx.x == 0) p[1] = 7, signal(p, fixed ? 2 : 0); //= race
  if (blockIdx.x == 1) await(p), p[2] = p[1];              //= race
}
CASE(flag_without_fence) { flag_without_fence<fixed><<<2, 1>>>(zeroed(3)); }

KERNEL fence_too_narrow(int *p) {
  if (blockIdx.x == 0) p[1] = 7, signal(p, fixed ? 2 : 1); //= race
  if (blockIdx.x == 1) await(p), p[2] = p[1];              //= race
}
CASE(fence_too_narrow) { fence_too_narrow<fixed><<<2, 1>>>(zeroed(3)); }

KERNEL flag_between_warps(int *p) {
  if (threadIdx.x == 0) p[1] = 7, signal(p, fixed); //= race
  if (threadIdx.x == 32) await(p), p[2] = p[1];     //= race
}
CASE(flag_between_warps) { flag_between_warps<fixed><<<1, 64>>>(zeroed(3)); }

KERNEL written_after_fence(int *p, volatile int *flag) {
  if (blockIdx.x == 0) {
    if (fixed) p[0] = 7;
    __threadfence();
    if (!fixed) p[0] = 7; //= race
    *flag = 1;
  } else {
    while (!*flag) {}
    __threadfence();
    p[1] = p[0]; //= race
  }
}
CASE(written_after_fence) { written_after_fence<fixed><<<2, 1>>>(zeroed(2), zeroed(1)); }

KERNEL lock_without_fence(int *p) {
  while (atomicCAS(p, 0, 1)) {}
  __threadfence();
  p[1] += 1 + threadIdx.x + blockIdx.x; //= race
  if (fixed) __threadfence();
  atomicExch(p, 0);
}
CASE(lock_without_fence) { lock_without_fence<fixed><<<4, fixed ? 40 : 1>>>(zeroed(2)); }

KERNEL lock_taken_without_fence(volatile int *p) {
  while (atomicCAS((int *)p, 0, 1)) {}
  if (fixed) __threadfence();
  p[1] = 1 + blockIdx.x; //= race
  __threadfence();
  atomicExch((int *)p, 0);
}
CASE(lock_taken_without_fence) { lock_taken_without_fence<fixed><<<4, 1>>>(zeroed(2)); }

KERNEL relaxed_flag(int *p) {
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(p[0]);
  if (blockIdx.x == 0) {
    p[1] = 7; //= race
    flag.store(1, fixed ? cuda::memory_order_release : cuda::memory_order_relaxed);
  } else {
    while (!flag.load(cuda::memory_order_acquire)) {}
    p[2] = p[1]; //= race
  }
}
CASE(relaxed_flag) { relaxed_flag<fixed><<<2, 1>>>(zeroed(3)); }

KERNEL last_block(int *parts, unsigned *done, int *out) {
  __shared__ bool is_last;
  parts[blockIdx.x * 64 + threadIdx.x] = threadIdx.x; //= race
  __syncthreads();
  if (threadIdx.x == 0) {
    if (fixed) __threadfence();
    is_last = atomicInc(done, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last) out[threadIdx.x] = parts[threadIdx.x] + parts[64 + threadIdx.x] + parts[128 + threadIdx.x]; //= race
}
CASE(last_block) { last_block<fixed><<<3, 64>>>(fresh(192), zeroed<unsigned>(1), fresh(64)); }

KERNEL counter_reset(unsigned *done, unsigned *order) {
  unsigned ticket = order[blockIdx.x] = atomicAdd(done, 1); //= race
  if (fixed ? ticket == gridDim.x - 1 : blockIdx.x == 0) *done = 0; //= race
}
CASE(counter_reset) {
  // Only now and then do two blocks' atomics overtake their hooks.
  for (int i = 0; i < 40; i++) counter_reset<fixed><<<100, 1>>>(zeroed<unsigned>(1), fresh<unsigned>(100));
}

KERNEL grid_barrier(int *p, int *out) {
  int i = blockIdx.x * 64 + threadIdx.x;
  for (int round = 0; round < 2; round++) {
    p[i] = i + round; //= race
    fixed ? cooperative_groups::this_grid().sync() : __syncthreads();
    out[i] = p[127 - i]; //= race
    if (fixed) cooperative_groups::this_grid().sync();
  }
}
CASE(grid_barrier) {
  int *p = zeroed(128), *out = fresh(128);
  void *arguments[] = {&p, &out};
  cudaLaunchCooperativeKernel((void *)grid_barrier<fixed>, 2, 64, arguments);
}

#ifdef WITH_CLUSTERS
KERNEL __cluster_dims__(2) cluster_barrier(int *p, int *out) {
  int i = blockIdx.x * 64 + threadIdx.x;
  p[i] = i; //= race, with clusters
  fixed ? cooperative_groups::this_cluster().sync() : __syncthreads();
  out[i] = p[127 - i]; //= race, with clusters
}
CASE(cluster_barrier) { cluster_barrier<fixed><<<2, 64>>>(zeroed(128), fresh(128)); }
#endif

KERNEL named_barrier(int *out) {
  __shared__ int s[96];
  s[threadIdx.x] = threadIdx.x; //= race
  if (threadIdx.x >= 64) return;
  asm volatile("bar.sync 1, 64;" ::: "memory");
  out[threadIdx.x] = s[fixed ? threadIdx.x ^ 32 : 64 + threadIdx.x % 32]; //= race
}
CASE(named_barrier) { named_barrier<fixed><<<1, 96>>>(fresh(64)); }

#ifndef NVCC_DEBUG
KERNEL copy_not_awaited(int *out, const int *in) {
  __shared__ int s[64];
  __pipeline_memcpy_async(&s[threadIdx.x], &in[threadIdx.x], 4); //= race, with cp.async
  __pipeline_commit();
  if (fixed) __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = s[63 - threadIdx.x]; //= race, with cp.async
}
CASE(copy_not_awaited) { copy_not_awaited<fixed><<<1, 64>>>(fresh(64), zeroed(64)); }
#endif

KERNEL same_value(int *found, int value) {
  if (!fixed || threadIdx.x + blockIdx.x == 0) *found = value; //= same-value
}
CASE(same_value) { same_value<fixed><<<2, 64>>>(zeroed(1), 5); }

KERNEL warp_synchronous(int *out) {
  __shared__ volatile int s[32];
  s[threadIdx.x] = threadIdx.x; //= warp-synchronous
  if (fixed) __syncwarp();
  out[threadIdx.x] = s[threadIdx.x ^ 16]; //= warp-synchronous
}
CASE(warp_synchronous) { warp_synchronous<fixed><<<1, 32>>>(fresh(32)); }

KERNEL barrier_in_branch(int *out, int n) {
  if (fixed ? blockIdx.x < n : threadIdx.x < n) __syncthreads(); //= divergent-barrier
  out[threadIdx.x] = 1;
}
CASE(barrier_in_branch) { barrier_in_branch<fixed><<<1, 64>>>(fresh(64), 32); }

KERNEL two_barriers(int *out, int n) {
  if (fixed && threadIdx.x >= 2 * n) return;
  if (fixed ? n > 0 : threadIdx.x < n) {
    out[threadIdx.x] = 1;
    __syncthreads(); //= divergent-barrier
    out[threadIdx.x] += 2;
  } else {
    __syncthreads(); //= divergent-barrier
  }
}
CASE(two_barriers) { two_barriers<fixed><<<1, 96>>>(fresh(96), 32); }

KERNEL uneven_loop(int *out, int n) {
  for (int i = threadIdx.x; i < n; i += 64) {
    __syncthreads(); //= divergent-barrier
    out[i] = 1;
  }
}
CASE(uneven_loop) { uneven_loop<fixed><<<1, 64>>>(fresh(128), fixed ? 128 : 96); }

KERNEL reduction_loop(int *out) {
  __shared__ int s[128];
  int t = threadIdx.x;
  s[t] = t;
  __syncthreads();
  for (int step = 64; step; step /= 2) {
    if (t < step) s[t] += s[t + step]; //= race
    if (fixed) __syncthreads();
  }
  if (t == 0) *out = s[0];
}
CASE(reduction_loop) { reduction_loop<fixed><<<1, 128>>>(fresh(1)); }

// Two warps meet at a barrier of their own. That must not upset the block's barrier, nor stand in for it.
KERNEL named_reduction(int *out) {
  __shared__ int s[96];
  int t = threadIdx.x, votes = 0;
  if (t < 64)
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.popc.u32 %0, 1, 64, p; }" : "=r"(votes) : "r"(t) : "memory");
  s[t] = votes; //= race
  if (fixed) __syncthreads();
  out[t] = s[95 - t]; //= race
}
CASE(named_reduction) { named_reduction<fixed><<<1, 96>>>(fresh(96)); }

#ifndef NVCC_DEBUG
KERNEL byte_atomic_beside_a_store(unsigned char *bytes) {
  if (threadIdx.x == 0) cuda::atomic_ref<unsigned char>(bytes[1]).fetch_add(1); //= race
  if (threadIdx.x == 32) bytes[fixed ? 2 : 1] = 7;                              //= race
}
CASE(byte_atomic_beside_a_store) { byte_atomic_beside_a_store<fixed><<<1, 64>>>(zeroed<unsigned char>(4)); }

KERNEL short_atomic_beside_a_load(int *out) {
  __shared__ __align__(4) unsigned short s[2];
  if (threadIdx.x < 2) s[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x == 0) cuda::atomic_ref<unsigned short, cuda::thread_scope_block>(s[0]).store(1); //= race
  if (threadIdx.x == 32) *out = ((unsigned char *)s)[fixed ? 2 : 1];                               //= race
}
CASE(short_atomic_beside_a_load) { short_atomic_beside_a_load<fixed><<<1, 64>>>(fresh(1)); }
#endif
