// Transposes a matrix through a tile in shared memory.
#include <cstdio>
#include <vector>

constexpr int kSide = 256, kTile = 32;

__global__ void transpose(float *out, const float *in) {
  __shared__ float tile[kTile][kTile];
  int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * kTile, top = blockIdx.y * kTile;
  tile[y][x] = in[(top + y) * kSide + left + x];
  __syncthreads();
  out[(left + y) * kSide + top + x] = tile[x][y];
}

int main() {
  std::vector<float> matrix(kSide * kSide);
  for (size_t i = 0; i < matrix.size(); i++) matrix[i] = i;
  size_t bytes = matrix.size() * sizeof(float);
  float *in, *out;
  cudaMalloc(&in, bytes);
  cudaMalloc(&out, bytes);
  cudaMemcpy(in, matrix.data(), bytes, cudaMemcpyHostToDevice);
  transpose<<<dim3(kSide / kTile, kSide / kTile), dim3(kTile, kTile)>>>(out, in);
  cudaMemcpy(matrix.data(), out, bytes, cudaMemcpyDeviceToHost);
  printf("row 0, column 1 is %g\n", matrix[1]);
  return matrix[1] == kSide ? 0 : 1;
}
