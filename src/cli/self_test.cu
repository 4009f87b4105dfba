// `cudainstr doctor` traces this, and expects one store by each of 40 threads.
__global__ void fill(int *out) { out[threadIdx.x] = threadIdx.x; }

int main() {
  int *out = nullptr, last = 0;
  cudaMalloc(&out, 40 * sizeof(int));
  fill<<<1, 40>>>(out);
  cudaMemcpy(&last, out + 39, sizeof last, cudaMemcpyDeviceToHost);
  return last == 39 ? 0 : 1;
}
