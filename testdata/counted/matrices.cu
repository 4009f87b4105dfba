// Matrix loads and stores, recorded as a lane for each row.
//! GPU only
//! O2 only
#include "common.h"
#include <mma.h>

using namespace nvcuda::wmma;

__global__ void tiles(float *out, const half *in) {
  __shared__ alignas(16) int rows[128];
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  load_matrix_sync(a, in, 32); //= tiles global load 1 16 512
  load_matrix_sync(b, in, 16); //= tiles global load 1 16 512
  for (float &element : c.x) element = 0;
  mma_sync(c, a, b, c);
  store_matrix_sync(out, c, 16, mem_row_major); //= tiles global store 1 16 1024
  unsigned place = __cvta_generic_to_shared(rows + 4 * threadIdx.x), low, high;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%0, %0, %0, %0};" ::"r"(place)); //= tiles shared store 1 32 512
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(low), "=r"(high) : "r"(place)); //= tiles shared load 1 16 256
}

int main() {
  float *out = counting<float>(256);
  tiles<<<1, 32>>>(out, counting<half, short>(512, 0x3000));
  show("product", out, 256);
}
