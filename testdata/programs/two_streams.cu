// One stream produces what another consumes. With an argument, the second does not wait for the first.
__global__ void produce(int *data) {
  data[threadIdx.x] = threadIdx.x; // stores
}

__global__ void consume(const int *data, int *out) {
  out[threadIdx.x] = data[threadIdx.x]; // loads
}

int main(int count, char **) {
  int *data, *out;
  cudaMalloc(&data, 64 * sizeof(int));
  cudaMalloc(&out, 64 * sizeof(int));
  cudaStream_t first, second;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEvent_t produced;
  cudaEventCreate(&produced);

  produce<<<1, 64, 0, first>>>(data);                    // produces
  cudaEventRecord(produced, first);                      // records
  if (count == 1) cudaStreamWaitEvent(second, produced); // waits
  consume<<<1, 64, 0, second>>>(data, out);              // consumes
  return cudaStreamSynchronize(second);                  // ends
}
