// Hooks come between multiplications and additions. The results must keep every bit.
#include "common.h"

__global__ void fused(float *y, const float *x, const float *z, float a) {
  int i = threadIdx.x;
  float product = a * x[i];                     //= fused global load 8 256 1024
  float first = product + z[i];                 //= fused global load 8 256 1024
  float both = x[i + 256] * a - z[i + 256] * a; //= fused global load 16 512 2048
  float mixed = first * both + product * z[i + 512]; //= fused global load 8 256 1024
  y[i] = mixed - first * 0.3f;                       //= fused global store 8 256 1024
}

__global__ void dot(double *out, const double *x, int n) {
  double sum = 0;
  for (int k = 0; k < n; k++) sum += x[threadIdx.x + k] * x[100 + 3 * k]; //= dot global load 22 704 5632
  out[threadIdx.x] = sum;                                                 //= dot global store 1 32 256
}

int main() {
  float *x = counting<float, float>(768, 0.1f, 0.37f), *z = counting<float, float>(768, -7.3f, 0.0131f);
  float *y = counting<float>(256);
  fused<<<1, 256>>>(y, x, z, 1.7f);
  show("fused", y, 256);
  double *d = counting<double, double>(200, 0.1, 0.37), *sums = counting<double>(32);
  dot<<<1, 32>>>(sums, d, 11);
  show("dot", sums, 32);
}
