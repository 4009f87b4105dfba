// A sum over 9 by 9 neighbours in four versions. Each does what `cudainstr profile` says of the one before.
#include "common.h"

// The input has `kHalo` more rows and columns than the output.
constexpr int kTile = 32, kHalo = 8, kSpan = kTile + kHalo;

__device__ float weighed_sum(const float *corner, int pitch) {
  float sum = 0;
#pragma unroll
  for (int down = 0; down <= kHalo; down++)
#pragma unroll
    for (int across = 0; across <= kHalo; across++)
      sum += corner[down * pitch + across] * (down + across + 1);
  return sum;
}

__global__ void naive(int n, const float *in, float *out) {
  int row = blockIdx.y * kTile + threadIdx.x, column = blockIdx.x * kTile + threadIdx.y;
  out[row * n + column] = weighed_sum(in + row * (n + kHalo) + column, n + kHalo);
}

__global__ void swapped(int n, const float *in, float *out) {
  int row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  out[row * n + column] = weighed_sum(in + row * (n + kHalo) + column, n + kHalo);
}

__device__ void load_tile(float (*tile)[kSpan], int n, const float *in) {
  const float *corner = in + blockIdx.y * kTile * (n + kHalo) + blockIdx.x * kTile;
  for (int at = threadIdx.y * blockDim.x + threadIdx.x; at < kSpan * kSpan / 4;
       at += blockDim.x * blockDim.y) {
    int row = 4 * at / kSpan, column = 4 * at % kSpan;
    *(float4 *)&tile[row][column] = *(const float4 *)&corner[row * (n + kHalo) + column];
  }
  __syncthreads();
}

__global__ void tiled(int n, const float *in, float *out) {
  __shared__ __align__(16) float tile[kSpan][kSpan];
  load_tile(tile, n, in);
  int row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  out[row * n + column] = weighed_sum(&tile[threadIdx.y][threadIdx.x], kSpan);
}

// Each of 8 by 8 threads has 4 by 4 results.
constexpr int kOwn = 4;

__global__ void in_registers(int n, const float *in, float *out) {
  __shared__ __align__(16) float tile[kSpan][kSpan];
  load_tile(tile, n, in);
  int x = threadIdx.x * kOwn, y = threadIdx.y * kOwn;
  float sums[kOwn][kOwn] = {};
#pragma unroll
  for (int down = 0; down < kOwn + kHalo; down++) {
    float values[kOwn + kHalo];
#pragma unroll
    for (int across = 0; across < kOwn + kHalo; across++) values[across] = tile[y + down][x + across];
#pragma unroll
    for (int i = 0; i < kOwn; i++)
#pragma unroll
      for (int j = 0; j < kOwn; j++)
#pragma unroll
        for (int across = 0; across <= kHalo; across++)
          if (down >= i && down - i <= kHalo) sums[i][j] += values[j + across] * (down - i + across + 1);
  }
  float *corner = out + (blockIdx.y * kTile + y) * n + blockIdx.x * kTile + x;
  for (int i = 0; i < kOwn; i++) *(float4 *)&corner[i * n] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
}

int main(int count, char **words) {
  Choice choice = choice_in(count, words);
  int n = choice.side, pitch = n + kHalo;
  std::vector<float> values = numbers(pitch * pitch, 101);
  float *in = upload(values), *out = upload(values);
  dim3 grid(n / kTile, n / kTile), block(kTile, kTile), small_block(kTile / kOwn, kTile / kOwn);
  if (choice.version == 1) naive<<<grid, block>>>(n, in, out);
  if (choice.version == 2) swapped<<<grid, block>>>(n, in, out);
  if (choice.version == 3) tiled<<<grid, block>>>(n, in, out);
  if (choice.version == 4) in_registers<<<grid, small_block>>>(n, in, out);
  return verify(out, n, [&](int row, int column) {
    float sum = 0;
    for (int down = 0; down <= kHalo; down++)
      for (int across = 0; across <= kHalo; across++)
        sum += values[(row + down) * pitch + column + across] * (down + across + 1);
    return sum;
  });
}
