__global__ void add(const int *y, int *sum, int offset) {
  int value = y[offset + threadIdx.x];
  atomicAdd(sum, value); // child
}

__global__ void total(const int *y, int *sum) {
#ifdef CHILDREN
  if (threadIdx.x == 0) add<<<1, 128>>>(y, sum, 0);
#else
  int value = y[threadIdx.x];
  atomicAdd(sum, value); // total
#endif
}
