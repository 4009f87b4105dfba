// Each CASE is a small program with a bug, and with `fixed` its corrected twin. A comment `//= KIND` marks each
// line that `check` must name for the bug, and `, with FEATURE` after it one that needs that feature. Arguments:
// `bugs` or `fixed`, and then a case, or none for all.
#pragma once
#include <cstdio>
#include <cstring>
#include <vector>

struct Case {
  const char *name;
  void (*bug)(), (*twin)();
};

inline std::vector<Case> cases;

#define KERNEL template <bool fixed> __global__ void
#define CASE(name)                                                                                           \
  template <bool fixed> void case_##name();                                                                  \
  int registered_##name = (cases.push_back({#name, case_##name<false>, case_##name<true>}), 0);              \
  template <bool fixed> void case_##name()

template <class T = int> T *fresh(size_t count) {
  T *memory;
  cudaMalloc(&memory, count * sizeof(T));
  return memory;
}

template <class T = int> T *zeroed(size_t count) {
  T *memory = fresh<T>(count);
  cudaMemset(memory, 0, count * sizeof(T));
  return memory;
}

int main(int count, char **words) {
  for (const Case &one : cases) {
    if (count > 2 && strcmp(words[2], one.name)) continue;
    strcmp(words[1], "fixed") ? one.bug() : one.twin();
    if (cudaError_t error = cudaDeviceSynchronize()) return printf("%s: %s\n", one.name, cudaGetErrorName(error)), 3;
    cudaGetLastError();
  }
}
