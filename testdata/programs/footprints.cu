// Kernels whose distinct sectors, and whose repeats, are plain to see. Each comment gives the largest launch's bytes.
#include <csignal>
#include <cstdlib>
#include <string>

__global__ void axpy(int n, const float *x, float *y) { // 2 * 4 * 4096
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] += 2 * x[i];
}

__global__ void strided(float *out) { out[64 * threadIdx.x] = 1; } // 32 * 128

__global__ void neighbours(const float *in, float *out) { // (4 * 128 + 32) + 32 * 16 + 4 * 128
  out[threadIdx.x] = in[threadIdx.x] + in[threadIdx.x + 1] + in[threadIdx.x + 1024];
}

__device__ __noinline__ void put(float *anywhere) { *anywhere = 1; }
__global__ void calling(float *out) { put(out + threadIdx.x); } // 4 * 64

__global__ void in_shared() { // 0
  __shared__ volatile float own[32];
  own[threadIdx.x] = 1;
}

__global__ void accumulating(int n, const float *in, float *sums) { // 4 * 32 * (1 + 16)
  for (int k = 0; k < n; k++) sums[threadIdx.x] += in[32 * k + threadIdx.x];
}

__global__ void all_alike(const float *table, float *out) { // 4 * 256 + 4 * 32 * 16
  float sum = 0;
  for (int k = 0; k < 8; k++) sum += table[32 * k + threadIdx.x];
  out[32 * blockIdx.x + threadIdx.x] = sum;
}

__global__ void replayed(float *out) { out[threadIdx.x] = 1; } // 4 * 96

__global__ void sparse(float *out) { out[32 * (blockIdx.x * blockDim.x + threadIdx.x)] = 1; }

__global__ void faulting(float *nowhere) { *nowhere = 1; }

int main(int count, char **words) {
  std::string what = count > 1 ? words[1] : "";
  float *a, *b;
  cudaMalloc(&a, 16 << 20);
  cudaMalloc(&b, 1 << 20);
  if (what == "sparse") {
    sparse<<<atoi(words[2]) / 256, 256>>>(a);
    return cudaDeviceSynchronize();
  }
  for (int n : {1024, 4096, 512}) axpy<<<2, 128>>>(n, a, b);
  strided<<<1, 128>>>(a);
  if (what == "fault") faulting<<<1, 1>>>(nullptr);
  cudaDeviceSynchronize();
  if (what == "kill") raise(SIGKILL);
  if (what == "fault") return 0;
  neighbours<<<1, 128>>>(a + (1 << 20), b + 8192);
  calling<<<1, 64>>>(a);
  in_shared<<<1, 32>>>();
  accumulating<<<1, 32>>>(16, a, b);
  all_alike<<<16, 32>>>(a, b);

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int threads : {32, 96}) replayed<<<1, threads, 0, stream>>>(a);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  for (int turn = 0; turn < 2; turn++) cudaGraphLaunch(executable, stream);
  return cudaDeviceSynchronize();
}
