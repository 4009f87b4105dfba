// A product with a register tile. Padding the rows of `b` raises its cost, and padding those of `a` by 4 removes a conflict.
constexpr int kTile = 128, kDepth = 8, kOwn = 8;
__global__ void __launch_bounds__(256) product(int n, const float *A, const float *B, float *C) {
  __shared__ __align__(16) float a[kDepth][kTile], b[kDepth][kTile];
  const int t = threadIdx.x, column = t % 16 * kOwn, row = t / 16 * kOwn;
  float sums[kOwn][kOwn] = {}, left[kOwn], right[kOwn];
  for (int at = 0; at < n; at += kDepth) {
    const float4 v = *(const float4 *)&A[t / 2 * n + at + t % 2 * 4];
    a[t % 2 * 4][t / 2] = v.x;
    a[t % 2 * 4 + 1][t / 2] = v.y;
    a[t % 2 * 4 + 2][t / 2] = v.z;
    a[t % 2 * 4 + 3][t / 2] = v.w;
    *(float4 *)&b[t / 32][t % 32 * 4] = *(const float4 *)&B[(at + t / 32) * n + t % 32 * 4];
    __syncthreads();
    for (int k = 0; k < kDepth; k++) {
      for (int i = 0; i < kOwn; i++) left[i] = a[k][row + i];
      for (int j = 0; j < kOwn; j++) right[j] = b[k][column + j];
      for (int i = 0; i < kOwn; i++)
        for (int j = 0; j < kOwn; j++) sums[i][j] += left[i] * right[j];
    }
    __syncthreads();
  }
  for (int i = 0; i < kOwn; i++)
    for (int j = 0; j < kOwn; j += 4)
      *(float4 *)&C[(row + i) * n + column + j] = make_float4(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]);
}
int main() {
  float *m[3];
  for (auto &p : m) { cudaMalloc(&p, kTile * kTile * 4); cudaMemset(p, 0, kTile * kTile * 4); }
  product<<<1, 256>>>(kTile, m[0], m[1], m[2]);
  return cudaDeviceSynchronize();
}
