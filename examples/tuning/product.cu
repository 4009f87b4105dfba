// A matrix product in five versions. Each does what `cudainstr profile` says of the one before.
#include "common.h"

constexpr int kTile = 32;

__global__ void naive(int n, const float *a, const float *b, float *c) {
  int row = blockIdx.y * kTile + threadIdx.x, column = blockIdx.x * kTile + threadIdx.y;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

__global__ void swapped(int n, const float *a, const float *b, float *c) {
  int row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

__global__ void tiled(int n, const float *a, const float *b, float *c) {
  __shared__ float left[kTile][kTile], right[kTile][kTile];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * kTile + y, column = blockIdx.x * kTile + x;
  float sum = 0;
  for (int start = 0; start < n; start += kTile) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kTile; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

// Each of 16 by 16 threads has 4 by 4 results. `left` is kept transposed, so that a thread's four rows lie side by side.
constexpr int kOwn = 4, kWide = 64, kDepth = 8;

template <int kPadding> __global__ void in_registers(int n, const float *a, const float *b, float *c) {
  __shared__ __align__(16) float left[kDepth][kWide + kPadding], right[kDepth][kWide];
  int thread = threadIdx.y * 16 + threadIdx.x, x = threadIdx.x * kOwn, y = threadIdx.y * kOwn;
  int top = blockIdx.y * kWide, side = blockIdx.x * kWide;
  float sums[kOwn][kOwn] = {};
  for (int start = 0; start < n; start += kDepth) {
    for (int turn = 0; turn < 2; turn++) {
      int at = 256 * turn + thread;
      left[at % kDepth][at / kDepth] = a[(top + at / kDepth) * n + start + at % kDepth];
      right[at / kWide][at % kWide] = b[(start + at / kWide) * n + side + at % kWide];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kDepth; k++)
      for (int i = 0; i < kOwn; i++)
        for (int j = 0; j < kOwn; j++) sums[i][j] += left[k][y + i] * right[k][x + j];
    __syncthreads();
  }
  for (int i = 0; i < kOwn; i++)
    *(float4 *)&c[(top + y + i) * n + side + x] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
}

int main(int count, char **words) {
  Choice choice = choice_in(count, words);
  int n = choice.side;
  std::vector<float> left = numbers(n * n, 7), right = numbers(n * n, 5);
  float *a = upload(left), *b = upload(right), *c = upload(left);
  dim3 grid(n / kTile, n / kTile), block(kTile, kTile), wide_grid(n / kWide, n / kWide), small_block(16, 16);
  if (choice.version == 1) naive<<<grid, block>>>(n, a, b, c);
  if (choice.version == 2) swapped<<<grid, block>>>(n, a, b, c);
  if (choice.version == 3) tiled<<<grid, block>>>(n, a, b, c);
  if (choice.version == 4) in_registers<0><<<wide_grid, small_block>>>(n, a, b, c);
  if (choice.version == 5) in_registers<4><<<wide_grid, small_block>>>(n, a, b, c);
  return verify(c, n, [&](int row, int column) {
    float sum = 0;
    for (int k = 0; k < n; k++) sum += left[row * n + k] * right[k * n + column];
    return sum;
  });
}
