// The merge sort reads spare slots of its shared memory, and the search moves padded pairs as words.
#include <thrust/device_vector.h>
#include <thrust/find.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

struct Descending {
  __device__ bool operator()(int left, int right) const { return left > right; }
};

int main() {
  thrust::device_vector<int> values(9000);
  thrust::sequence(values.begin(), values.end());
  thrust::sort(values.begin(), values.end(), Descending{});
  return thrust::find(values.begin(), values.end(), 8000) - values.begin() != 999;
}
