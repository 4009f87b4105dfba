#pragma once

__device__ inline int peek(const int *from, int i) {
  return from[i]; //= helped global load 2 64 256
}

__device__ __noinline__ void poke(int *to, int value) {
  *to = value; //= generic global store 2 48 192; generic shared store 2 48 192
}
