// Three workloads that are nearer to real programs. Prints "NAME MILLISECONDS" for each, and checks its result.
// Usage: workloads [REPEATS]
#include "measure.h"
#include <cub/device/device_radix_sort.cuh>

// Compressed rows, with eight lanes to a row.
__global__ void spmv(float *y, const int *starts, const int *columns, const float *values, const float *x) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x, row = thread / 8;
  float sum = 0;
  for (int i = starts[row] + thread % 8; i < starts[row + 1]; i += 8) sum += values[i] * x[columns[i]];
  for (int step = 4; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (thread % 8 == 0) y[row] = sum;
}

// A block of 256 threads computes 64 x 64 elements, and each thread keeps 4 x 4 of them in registers.
__global__ void gemm(float *c, const float *a, const float *b, int n) {
  __shared__ float4 left[16][16], right[16][16];
  int t = threadIdx.x, x = t % 16, y = t / 16, top = blockIdx.y * 64, start = blockIdx.x * 64;
  float sums[4][4] = {};
  for (int depth = 0; depth < n; depth += 16) {
    const float *column = a + (top + 4 * y) * n + depth + x;
    left[x][y] = {column[0], column[n], column[2 * n], column[3 * n]};
    right[y][x] = *(const float4 *)&b[(depth + y) * n + start + 4 * x];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 16; k++) {
      float4 down = left[k][y], across = right[k][x];
      float downs[] = {down.x, down.y, down.z, down.w}, acrosses[] = {across.x, across.y, across.z, across.w};
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += downs[i] * acrosses[j];
    }
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    *(float4 *)&c[(top + 4 * y + i) * n + start + 4 * x] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
}

template <class T> static std::vector<T> download(const T *device, size_t count) {
  std::vector<T> host(count);
  require(cudaMemcpy(host.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost));
  return host;
}

int main(int argc, char **argv) {
  const int repeats = argc > 1 ? atoi(argv[1]) : 5, side = 1024, rows = side * side, keys = 1 << 22;
  std::vector<int> starts(1), columns, unsorted(keys);
  for (int row = 0; row < rows; row++) {
    for (int left = 1 + rand() % 31; left--;) columns.push_back((row + rand() % 4096) % rows);
    starts.push_back(columns.size());
  }
  for (int &key : unsorted) key = rand();
  float *ones = upload(std::vector<float>(columns.size(), 1)), *out = upload(std::vector<float>(rows));
  int *row_starts = upload(starts), *row_columns = upload(columns), *in = upload(unsorted),
      *sorted = upload(unsorted);

  measure("spmv", repeats, [&] { spmv<<<rows / 32, 256>>>(out, row_starts, row_columns, ones, ones); });
  bool is_right = download(out, 1)[0] == starts[1];
  measure("gemm", repeats, [&] { gemm<<<dim3(side / 64, side / 64), 256>>>(out, ones, ones, side); });
  is_right &= download(out, rows) == std::vector<float>(rows, side);

  size_t bytes = 0;
  void *scratch = nullptr;
  require(cub::DeviceRadixSort::SortKeys(scratch, bytes, in, sorted, keys));
  require(cudaMalloc(&scratch, bytes));
  measure("sort", repeats,
          [&] { require(cub::DeviceRadixSort::SortKeys(scratch, bytes, in, sorted, keys)); });
  std::sort(unsorted.begin(), unsorted.end());
  return !(is_right && download(sorted, keys) == unsorted);
}
