// Launches, kernels, files and warps that the HTML page could mistake for each other. Each launch is one warp.
#include <initializer_list>

#include "first/a_library_with_a_long_name/detail/kernels.cuh"
#include "second/a_library_with_a_long_name/detail/kernels.cuh"

__global__ void strided(float *data, int stride) {
  data[threadIdx.x * stride] = 1; // strided
}

template <int kStep> __global__ void walk(float *data) {
  data[threadIdx.x * kStep] = 2; // walk
}

__global__ void wide(float4 *quads, double *doubles) {
  __shared__ float4 tile[32];
  __shared__ double pairs[32];
  int lane = threadIdx.x;
  tile[lane] = quads[lane]; // in order
  pairs[lane] = doubles[lane];
  __syncthreads();
  quads[lane] = tile[lane % 8 * 4 + lane / 8]; // shuffled
  doubles[lane] = pairs[lane / 2];             // paired
}

// As in Thrust, the names of these kernels differ only after hundreds of letters.
namespace a_library_with_a_long_name {
template <class... Parts> struct execution_policy_with_a_long_name {};
using Inner = execution_policy_with_a_long_name<execution_policy_with_a_long_name<int>>;
using Policy = execution_policy_with_a_long_name<Inner, Inner>;

template <class, class Operation> __global__ void for_each(float *data) {
  data[threadIdx.x * Operation::kStep] = 3; // for_each
}
} // namespace a_library_with_a_long_name

struct Twice {
  static constexpr int kStep = 2;
};
struct Thrice {
  static constexpr int kStep = 3;
};

int main() {
  using namespace a_library_with_a_long_name;
  float *data;
  cudaMalloc(&data, 4096);
  for (int stride : {1, 32, 2}) strided<<<1, 32>>>(data, stride);
  walk<1><<<1, 32>>>(data);
  walk<10><<<1, 32>>>(data);
  walk<16><<<1, 32>>>(data);
  wide<<<1, 32>>>((float4 *)data, (double *)(data + 512));
  for_each<Policy, Twice><<<1, 32>>>(data);
  for_each<Policy, Thrice><<<1, 32>>>(data);
  first<<<1, 32>>>(data);
  // The page lists 100 launches of a kernel.
  for (int launch = 0; launch < 110; launch++) second<<<1, 32>>>(data);
  cudaDeviceSynchronize();
}
