// Copies, fills and other calls whose results `check` must leave as they are. The argument picks the case.
#include <cstdio>
#include <cstring>
#include <initializer_list>

// `check` fills fresh memory with this byte, so only a copy that it sees tells such data from none.
constexpr unsigned char kPoison = 0xa7;
constexpr int kWidth = 64, kHeight = 4, kBytes = kWidth * kHeight;

__device__ unsigned char table[kBytes];
__device__ unsigned total;

__global__ void add_up(const unsigned char *rows, size_t pitch) {
  atomicAdd(&total, rows[blockIdx.x * pitch + threadIdx.x]); // read
}

void print_sum(const char *how, const unsigned char *rows, size_t pitch, int width = kWidth) {
  unsigned sum = 0;
  cudaMemcpyToSymbol(total, &sum, sizeof sum);
  add_up<<<kHeight, width>>>(rows, pitch); // launch
  cudaMemcpyFromSymbol(&sum, total, sizeof sum);
  printf("%s %u\n", how, sum);
}

unsigned char *fresh(size_t bytes) {
  unsigned char *memory;
  cudaMalloc(&memory, bytes);
  return memory;
}

void print(const char *call, cudaError_t status) { printf("%s %s\n", call, cudaGetErrorName(status)); }

unsigned char host[2 * kBytes];

void arrivals() {
  constexpr size_t kPitch = 2 * kWidth;
  unsigned char *rows = fresh(kPitch * kHeight), *filled = fresh(kPitch * kHeight);
  cudaMemcpy2D(rows, kPitch, host, kWidth, kWidth, kHeight, cudaMemcpyHostToDevice);
  print_sum("2D", rows, kPitch);
  cudaMemset2D(filled, kPitch, kPoison, kWidth, kHeight);
  print_sum("fill", filled, kPitch);

  unsigned char *volume = fresh(kPitch * kHeight);
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = {host, kWidth, kWidth, kHeight / 2};
  copy.dstPtr = {volume, kPitch, kWidth, kHeight / 2};
  copy.extent = {kWidth, kHeight / 2, 2};
  copy.kind = cudaMemcpyHostToDevice;
  cudaMemcpy3D(&copy);
  print_sum("3D", volume, kPitch);

  unsigned char *source = fresh(kBytes), *from_peer = fresh(kBytes), *from_symbol = fresh(kBytes);
  cudaMemcpy(source, host, kBytes, cudaMemcpyHostToDevice);
  cudaMemcpyPeer(from_peer, 0, source, 0, kBytes);
  print_sum("peer", from_peer, kWidth);
  cudaMemcpyToSymbol(table, host, kBytes);
  cudaMemcpyFromSymbol(from_symbol, table, kBytes, 0, cudaMemcpyDeviceToDevice);
  print_sum("symbol", from_symbol, kWidth);

  unsigned char *managed;
  cudaMallocManaged(&managed, kBytes);
  print("attach", cudaStreamAttachMemAsync(0, managed, kBytes, cudaMemAttachGlobal));
  for (unsigned char *memory : {rows, filled, volume, source, from_peer, from_symbol, managed}) cudaFree(memory);
}

// The kernel reads on into what lies between the rows.
void gaps() {
  unsigned char *rows = fresh(2 * kBytes);
  cudaMemcpy2D(rows, 2 * kWidth, host, kWidth, kWidth, kHeight, cudaMemcpyHostToDevice);
  print_sum("gaps", rows, 2 * kWidth, kWidth + 8);
  cudaFree(rows);
}

void refusals() {
  constexpr cudaMemcpyKind kIn = cudaMemcpyHostToDevice, kOut = cudaMemcpyDeviceToHost;
  unsigned char *rows = fresh(kBytes), *freed = fresh(kBytes);
  print("tall", cudaMemcpy2D(rows, kWidth, host, kWidth, kWidth, kHeight + 1, kIn)); // tall
  cudaFree(freed);
  print("freed", cudaMemcpy2D(host, kWidth, freed, kWidth, kWidth, kHeight, kOut)); // freed
  print("peer", cudaMemcpyPeer(rows, 0, freed, 0, kBytes));                         // peer
  cudaFree(rows);
}

int main(int, char **arguments) {
  memset(host, kPoison, sizeof host);
  if (!strcmp(arguments[1], "arrivals")) arrivals();
  if (!strcmp(arguments[1], "gaps")) gaps();
  if (!strcmp(arguments[1], "refusals")) refusals();
}
