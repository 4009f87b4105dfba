// What the three programs here share. Each takes the number of a version of its kernel, and the length of a side.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <vector>

struct Choice {
  int version, side;
};

inline Choice choice_in(int count, char **words) {
  return {count > 1 ? atoi(words[1]) : 1, count > 2 ? atoi(words[2]) : 128};
}

// Small whole numbers, whose sums are exact in any order.
inline std::vector<float> numbers(size_t count, int period) {
  std::vector<float> values(count);
  for (size_t index = 0; index < count; index++) values[index] = index % period;
  return values;
}

inline float *upload(const std::vector<float> &values) {
  float *copy = nullptr;
  cudaMalloc(&copy, values.size() * sizeof(float));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice);
  return copy;
}

// Compares some of a square's elements with what `expected` gives for their row and column. Returns the exit status.
template <class Expected> int verify(const float *square, int side, Expected expected) {
  std::vector<float> values(size_t(side) * side);
  if (cudaMemcpy(values.data(), square, values.size() * sizeof(float), cudaMemcpyDeviceToHost)) return 2;
  for (size_t index = 0; index < values.size(); index += side / 8 * side / 64 + 1)
    if (values[index] != expected(index / side, index % side)) return puts("wrong"), 1;
  return puts("right"), 0;
}
