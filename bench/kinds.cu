// A kernel of each kind that hooks make slow. The argument is the number of launches.
#include "measure.h"

// Each thread counts bytes in a column of its own, so the pattern in shared memory never repeats.
__global__ void count_bytes(unsigned *totals, const unsigned *words, int count) {
  __shared__ unsigned char bins[64][128];
  for (int bin = 0; bin < 64; bin++) bins[bin][threadIdx.x] = 0;
  for (int at = blockIdx.x * 128 + threadIdx.x; at < count; at += gridDim.x * 128)
    for (unsigned word = words[at], byte = 0; byte < 4; byte++) bins[word >> 8 * byte & 63][threadIdx.x]++;
  for (int bin = 0; bin < 64; bin++) atomicAdd(&totals[bin * 128 + threadIdx.x], bins[bin][threadIdx.x]);
}

// Lanes meet in banks at random.
__global__ void search_table(unsigned *places, const unsigned *keys) {
  __shared__ unsigned table[1024];
  for (int at = threadIdx.x; at < 1024; at += 256) table[at] = at << 21;
  __syncthreads();
  unsigned at = blockIdx.x * 256 + threadIdx.x, key = keys[at], place = 0;
  for (int step = 512; step; step /= 2) place += table[place + step] <= key ? step : 0;
  places[at] = place;
}

// The data chooses which lanes store.
__global__ void exchange_pairs(unsigned *out, const unsigned *keys) {
  __shared__ unsigned row[512];
  for (int at = threadIdx.x; at < 512; at += 256) row[at] = keys[blockIdx.x * 512 + at];
  for (int gap = 256; gap; gap /= 2) {
    __syncthreads();
    int low = 2 * threadIdx.x - threadIdx.x % gap;
    unsigned first = row[low], second = row[low + gap];
    if (first > second) row[low] = second, row[low + gap] = first;
  }
  __syncthreads();
  for (int at = threadIdx.x; at < 512; at += 256) out[blockIdx.x * 512 + at] = row[at];
}

// It is nothing but loads that hit in L1, and a warp's two rows repeat one another.
__global__ void dot_rows(unsigned *out, const unsigned *in, int side) {
  int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
  unsigned sum = 0;
  for (int k = 0; k < side; k++) sum += in[k * side + x] * in[y * side + k];
  out[y * side + x] = sum;
}

// In PTX, nothing tells this pointer from its stride.
struct Walk {
  long long start, stride;
};

__global__ void walk_rows(unsigned *out, Walk walk, int rows) {
  long long address = walk.start + 4 * (blockIdx.x * 256 + threadIdx.x);
  unsigned sum = 0, value;
  for (int row = 0; row < rows; row++, address += walk.stride, sum += value)
    asm("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(address));
  out[blockIdx.x * 256 + threadIdx.x] = sum;
}

// Its pointers come in a struct, as a template library's do.
struct Operands {
  const unsigned *in;
  unsigned *out;
};

__global__ void sum_neighbours(Operands operands, int count) {
  int at = blockIdx.x * 256 + threadIdx.x;
  unsigned sum = 0;
  for (int step = 0; step < 16; step++) sum += operands.in[(at + step) % count];
  operands.out[at] = sum;
}

// Assembly reads its tile, through addresses that are only numbers.
__global__ void reread_tile(unsigned *out, const unsigned *in) {
  __shared__ unsigned tile[256];
  unsigned at = blockIdx.x * 256 + threadIdx.x, start = __cvta_generic_to_shared(tile), sum = 0, value;
  tile[threadIdx.x] = in[at];
  __syncthreads();
  for (int step = 0; step < 32; step++, sum += value)
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(value) : "r"(start + 4 * (threadIdx.x ^ step)) : "memory");
  out[at] = sum;
}

// It shows what a launch costs before any access.
__global__ void tiny(unsigned *out) { out[threadIdx.x] = 0; }

int main(int argc, char **argv) {
  const int repeats = argc > 1 ? atoi(argv[1]) : 5, count = 1 << 23, side = 1024;
  std::vector<unsigned> random(count);
  for (unsigned &word : random) word = rand();
  unsigned *in = upload(random), *out = upload(random);

  measure("count_bytes", repeats, [&] { count_bytes<<<1024, 128>>>(out, in, count); });
  measure("search_table", repeats, [&] { search_table<<<count / 256, 256>>>(out, in); });
  measure("exchange_pairs", repeats, [&] { exchange_pairs<<<count / 512, 256>>>(out, in); });
  measure("dot_rows", repeats,
          [&] { dot_rows<<<dim3(side / 16, side / 16), dim3(16, 16)>>>(out, in, side); });
  measure("walk_rows", repeats,
          [&] { walk_rows<<<count / 32 / 256, 256>>>(out, {(long long)in, count / 8}, 32); });
  measure("sum_neighbours", repeats, [&] { sum_neighbours<<<count / 256, 256>>>({in, out}, count); });
  measure("reread_tile", repeats, [&] { reread_tile<<<count / 256, 256>>>(out, in); });
  measure("tiny", repeats, [&] { tiny<<<1, 32>>>(out); });
}
