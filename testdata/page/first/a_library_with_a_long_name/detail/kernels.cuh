// Its path ends like that of the other kernels.cuh.
__global__ void first(float *data) {
  data[threadIdx.x] = 1;
}
