// Three kernels in a row, with some of the usual waste: try `cudainstr report pipeline.citrace -o pipeline.html`.
#include <cstdio>
#include <vector>

constexpr int kSide = 64, kCount = kSide * kSide;

struct Particle {
  float x, y, z, mass;
};

__global__ void weigh(float *grid, float *scratch, const Particle *particles) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float mass = particles[i].mass;
  grid[i] = 2 * mass;
  scratch[i] = mass;
}

__global__ void transpose(float *out, const float *in) {
  __shared__ float tile[32][32];
  int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
  tile[y][x] = in[(top + y) * kSide + left + x];
  __syncthreads();
  out[(left + y) * kSide + top + x] = tile[x][y];
}

__global__ void fold(float *grid, const float *turned) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  grid[i] += turned[i];
}

int main() {
  std::vector<Particle> host(kCount, {0, 0, 0, 1});
  std::vector<float> result(kCount);
  Particle *particles;
  float *grid, *turned, *scratch;
  cudaMalloc(&particles, kCount * sizeof(Particle));
  cudaMalloc(&grid, kCount * sizeof(float));
  cudaMalloc(&turned, kCount * sizeof(float));
  cudaMalloc(&scratch, 2 * kCount * sizeof(float));
  cudaMemcpy(particles, host.data(), kCount * sizeof(Particle), cudaMemcpyHostToDevice);
  weigh<<<kCount / 256, 256>>>(grid, scratch, particles);
  transpose<<<dim3(kSide / 32, kSide / 32), dim3(32, 32)>>>(turned, grid);
  fold<<<kCount / 512, 256>>>(grid, turned);
  cudaMemcpy(result.data(), grid, kCount * sizeof(float), cudaMemcpyDeviceToHost);
  printf("first %g, last %g\n", result.front(), result.back());
}
