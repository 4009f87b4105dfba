// With an argument, the product's output is a column short.
#include <cublas_v2.h>

int main(int argument_count, char **) {
  constexpr int kSide = 48;
  float *a, *c, one = 1, zero = 0;
  cudaMalloc(&a, kSide * kSide * sizeof(float));
  cudaMalloc(&c, kSide * (argument_count > 1 ? kSide - 1 : kSide) * sizeof(float)); // output
  cudaMemset(a, 0, kSide * kSide * sizeof(float));
  cublasHandle_t blas;
  cublasCreate(&blas);
  auto as_is = CUBLAS_OP_N;
  cublasSgemm(blas, as_is, as_is, kSide, kSide, kSide, &one, a, kSide, a, kSide, &zero, c, kSide); // product
  return cudaDeviceSynchronize();
}
