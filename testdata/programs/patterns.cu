// Makes one request for each row of a file of 32-bit words: its kind, its mask, and 32 offsets.
#include <cstdio>
#include <vector>

using Wide = int __attribute__((vector_size(16)));

struct Row {
  unsigned is_shared, op, size, mask, offsets[32];
};

template <bool is_shared, class T> __global__ void pattern(Row row, char *global, char *sink) {
  extern __shared__ __align__(128) char shared[];
  if (!(row.mask >> threadIdx.x & 1)) return;
  char *place = (is_shared ? shared : global) + row.offsets[threadIdx.x];
  T value = {};
  if (row.op == 0) value = *(T *)place;           // load
  if (row.op == 1) *(T *)place = *(T *)(sink + 16); // store
  if (row.op == 2) atomicXor((int *)place, 1);    // atomic
  *(T *)sink = value;
}

template <class T> void launch(const Row &row, char *global, char *sink) {
  auto kernel = row.is_shared ? pattern<true, T> : pattern<false, T>;
  if (row.size == sizeof(T)) kernel<<<1, 32, 48 << 10>>>(row, global, sink);
}

int main(int, char **argv) {
  char *global, *sink;
  cudaMalloc(&global, 1 << 20), cudaMalloc(&sink, 32);
  FILE *rows = fopen(argv[1], "rb");
  for (Row row; fread(&row, sizeof row, 1, rows);) {
    launch<char>(row, global, sink), launch<short>(row, global, sink), launch<int>(row, global, sink);
    launch<long>(row, global, sink), launch<Wide>(row, global, sink);
  }
  return cudaDeviceSynchronize();
}
