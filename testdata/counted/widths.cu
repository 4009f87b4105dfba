// Accesses are counted at the widths that the back end issues, which differ between -O2 and -G.
#include "common.h"

struct Three {
  int x, y, z;
};
struct alignas(16) Four {
  int x, y, z, w;
};
struct Large {
  int words[40];
};

__global__ void copy3(Three *out, const Three *in) {
  out[threadIdx.x] = in[threadIdx.x]; //= copy3 global load 3 96 384; copy3 global store 3 96 384
}

// A struct's copy is as wide as its alignment allows.
__global__ void copy4(Four *out, const Four *in) {
  out[threadIdx.x] = in[threadIdx.x]; //= copy4 global load 1 32 512; copy4 global store 1 32 512
}

// From 128 bytes on, a copy is a loop.
__global__ void large(Large *out, const Large *in) {
  out[threadIdx.x] = in[threadIdx.x]; //= large global load 40 80 320; large global store 40 80 320
}

__global__ void fields(int *out, const Four *in) {
  const Four &f = in[threadIdx.x];
  int sum = f.x + f.y + f.z + f.w; //= O2: fields global load 1 32 512; G: fields global load 4 128 512
  out[threadIdx.x] = sum;          //= fields global store 1 32 128
}

// Lane i clears i bytes of its row.
__global__ void fill(char *out) {
  __builtin_memset(out + 8 * threadIdx.x, 0, threadIdx.x); //= fill global store 3 6 6
}

int main() {
  char *a = counting<char>(512), *b = counting<char>(512, 1000);
  copy3<<<1, 32>>>((Three *)a, (Three *)b);
  show("copy3", a, 512);
  copy4<<<1, 32>>>((Four *)a, (Four *)b);
  fields<<<1, 32>>>((int *)b, (Four *)a);
  large<<<1, 2>>>((Large *)a, (Large *)b);
  fill<<<1, 4>>>(a);
  show("a", a, 512), show("b", b, 512);
}
