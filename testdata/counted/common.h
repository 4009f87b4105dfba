// Shared by the programs here. `//=` on a line gives its rows, derived by hand:
// [O2: or G:] KERNEL SPACE OP REQUESTS ACCESSES BYTES, with `;` between rows.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <vector>

inline void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  printf("%s\n", cudaGetErrorString(status));
  exit(1);
}

// An array whose 32-bit words count from `first`.
template <class T, class Word = int> T *counting(size_t count, Word first = 0, Word step = 1) {
  std::vector<Word> words(count * sizeof(T) / sizeof(Word));
  for (size_t i = 0; i < words.size(); i++) words[i] = first + step * Word(i);
  T *device;
  require(cudaMalloc(&device, count * sizeof(T)));
  require(cudaMemcpy(device, words.data(), count * sizeof(T), cudaMemcpyHostToDevice));
  return device;
}

// Prints a hash of every bit of an array.
template <class T> void show(const char *name, const T *device, size_t count) {
  std::vector<unsigned char> bytes(count * sizeof(T));
  require(cudaGetLastError());
  require(cudaMemcpy(bytes.data(), device, bytes.size(), cudaMemcpyDeviceToHost));
  unsigned hash = 2166136261u;
  for (unsigned char byte : bytes) hash = (hash ^ byte) * 16777619u;
  printf("%s %08x\n", name, hash);
}
