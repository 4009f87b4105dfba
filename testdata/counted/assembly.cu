// Inline PTX: qualifiers, offsets, predicates and asynchronous copies.
#include "common.h"
#include <cuda/atomic>
#include <cuda_fp16.h>

__global__ void ptx(int *data) {
  __shared__ alignas(16) int tile[128];
  int t = threadIdx.x, a, b, *mine = data + 4 * t;
  unsigned place = __cvta_generic_to_shared(tile + 4 * t);
  asm volatile("ld.global.cg.v2.u32 {%0, %1}, [%2+8];" : "=r"(a), "=r"(b) : "l"(mine)); //= ptx global load 1 32 256
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @!p st.relaxed.gpu.u32 [%0], %1; }" ::"l"(mine), "r"(a + b), "r"(t % 4)); //= ptx global store 1 8 32
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(place), "l"(mine), "r"(t < 10 ? 16 : 0) : "memory"); //= ptx global load 1 10 160; ptx shared store 1 32 512
  asm volatile("red.shared.add.u32 [%0+4], 5;" ::"r"(place) : "memory"); //= ptx shared atomic 1 32 128
  cuda::atomic_ref<int, cuda::thread_scope_device>(data[128]).fetch_add(tile[4 * t + 1]); //= ptx shared load 1 32 128; ptx global atomic 1 32 128
  atomicAdd((half2 *)&data[129], half2(1, 2)); //= ptx global atomic 1 32 128
}

int main() {
  int *data = counting<int>(130);
  ptx<<<1, 32>>>(data);
  show("data", data, 130);
}
