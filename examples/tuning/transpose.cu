// A transpose in three versions. Each does what `cudainstr profile` says of the one before.
#include "common.h"

constexpr int kTile = 32, kRows = 8;

__global__ void naive(int n, const float *in, float *out) {
  int left = blockIdx.x * kTile, top = blockIdx.y * kTile, x = threadIdx.x;
  for (int y = threadIdx.y; y < kTile; y += kRows)
    out[(left + x) * n + top + y] = in[(top + y) * n + left + x];
}

template <int kPadding> __global__ void tiled(int n, const float *in, float *out) {
  __shared__ float tile[kTile][kTile + kPadding];
  int left = blockIdx.x * kTile, top = blockIdx.y * kTile, x = threadIdx.x;
  for (int y = threadIdx.y; y < kTile; y += kRows) tile[y][x] = in[(top + y) * n + left + x];
  __syncthreads();
  for (int y = threadIdx.y; y < kTile; y += kRows) out[(left + y) * n + top + x] = tile[x][y];
}

int main(int count, char **words) {
  Choice choice = choice_in(count, words);
  int n = choice.side;
  std::vector<float> values = numbers(n * n, 1009);
  float *in = upload(values), *out = upload(values);
  dim3 grid(n / kTile, n / kTile), block(kTile, kRows);
  if (choice.version == 1) naive<<<grid, block>>>(n, in, out);
  if (choice.version == 2) tiled<0><<<grid, block>>>(n, in, out);
  if (choice.version == 3) tiled<1><<<grid, block>>>(n, in, out);
  return verify(out, n, [&](int row, int column) { return values[column * n + row]; });
}
