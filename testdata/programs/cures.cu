// Each kernel wastes traffic in one way, and with `cured` follows the advice that `profile` gives for it.
#include <algorithm>
#include <numeric>
#include <random>

constexpr int kSide = 32, kCount = kSide * kSide;

struct Particle {
  float x, y, z;
};

template <bool cured> __global__ void stride(float *out) {
  out[cured ? threadIdx.y * kSide + threadIdx.x : threadIdx.x * kSide + threadIdx.y] = 1;
}

template <bool cured> __global__ void misaligned(float *out) { out[threadIdx.y * (cured ? 40 : 33) + threadIdx.x] = 1; }

template <bool cured> __global__ void array_of_structs(Particle *particles, float *ys) {
  int i = threadIdx.y * kSide + threadIdx.x;
  (cured ? ys[i] : particles[i].y) = 1;
}

template <bool cured> __global__ void scatter(float *out, const int *indices) { out[indices[threadIdx.y * kSide + threadIdx.x]] = 1; }

template <bool cured> __global__ void short_rows(float *out) { out[threadIdx.y * kSide + threadIdx.x] = 1; }

template <bool cured> __global__ void idle_lanes(float *out) {
  if (cured ? threadIdx.x < 16 : threadIdx.x % 2 == 0) out[threadIdx.x] = 1;
}

template <bool cured> __global__ void bank_conflict(float *out) {
  __shared__ float tile[kSide][kSide + cured];
  tile[threadIdx.y][threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.y * kSide + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

template <bool cured> __global__ void bank_stride(float *out) {
  __shared__ volatile float sums[64];
  sums[cured ? threadIdx.x : 2 * threadIdx.x] = 1;
}

template <bool cured> __global__ void bank_scatter(const int *indices) {
  __shared__ volatile float table[kCount];
  table[indices[threadIdx.y * kSide + threadIdx.x]] = 1;
}

template <bool cured> __global__ void contention(int *out) {
  __shared__ int largest[32];
  atomicMax(&largest[cured ? threadIdx.x : blockIdx.x], threadIdx.x);
}

template <bool cured> __global__ void local_array(float *out, int pick) {
  float kept[16], picked = 0;
#pragma unroll
  for (int i = 0; i < 16; i++) kept[i] = out[i * kSide + threadIdx.x];
#pragma unroll
  for (int i = 0; i < 16; i++) picked += i == pick ? kept[i] : 0;
  out[threadIdx.x] = cured ? picked : kept[pick];
}

template <bool cured> void launch_all(float *memory, int *indices) {
  int order[kCount];
  std::iota(order, order + kCount, 0);
  if (!cured) std::shuffle(order, order + kCount, std::mt19937(1));
  cudaMemcpy(indices, order, sizeof order, cudaMemcpyHostToDevice);
  dim3 square(kSide, kSide);
  stride<cured><<<1, square>>>(memory);
  misaligned<cured><<<1, square>>>(memory);
  array_of_structs<cured><<<1, square>>>((Particle *)memory, memory);
  scatter<cured><<<1, square>>>(memory, indices);
  short_rows<cured><<<1, cured ? square : dim3(4, kSide)>>>(memory);
  idle_lanes<cured><<<1, 32>>>(memory);
  bank_conflict<cured><<<1, square>>>(memory);
  bank_stride<cured><<<1, 32>>>(memory);
  bank_scatter<cured><<<1, square>>>(indices);
  contention<cured><<<1, 32>>>(indices);
  local_array<cured><<<1, 32>>>(memory, 3);
}

int main(int count, char **) {
  float *memory;
  int *indices;
  cudaMalloc(&memory, 4 * kCount * sizeof(float)), cudaMalloc(&indices, kCount * sizeof(int));
  count > 1 ? launch_all<true>(memory, indices) : launch_all<false>(memory, indices);
  return cudaDeviceSynchronize();
}
