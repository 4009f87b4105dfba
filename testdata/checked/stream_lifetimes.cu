// Memory that is allocated, initialised and freed in stream order.
#include "streams.h"

// Zeroed memory of a pool, which any stream may use.
static int *pooled(cudaStream_t stream) {
  int *memory;
  cudaMallocAsync(&memory, kBytes, stream);
  cudaMemsetAsync(memory, 0, kBytes, stream);
  cudaDeviceSynchronize();
  return memory;
}

READER(read_beside_a_free) //= use-after-free
CASE(free_overtakes_a_read) {
  Scene s;
  int *memory = pooled(s.first);
  LAUNCH(read_beside_a_free, s.second, memory, s.out);
  if (fixed) s.order(s.second, s.first);
  cudaFreeAsync(memory, s.first);
}

WRITER(write_beside_a_free) //= use-after-free
CASE(free_overtakes_a_write) {
  Scene s;
  int *memory = pooled(s.first);
  LAUNCH(write_beside_a_free, s.second, memory);
  cudaFreeAsync(memory, fixed ? s.second : s.first);
}

CASE(free_overtakes_a_copy) {
  Scene s;
  int *memory = pooled(s.first);
  cudaMemcpyAsync(s.out, memory, kBytes, cudaMemcpyDeviceToDevice, s.second); //= use-after-free
  if (fixed) cudaStreamSynchronize(s.second);
  cudaFreeAsync(memory, s.first);
}

READER(read_that_the_free_forgets) //= use-after-free
READER(read_that_the_free_awaits)
CASE(free_waits_for_one_of_two_readers) {
  Scene s;
  int *memory = pooled(s.first);
  LAUNCH(read_that_the_free_forgets, s.second, memory, s.out);
  LAUNCH(read_that_the_free_awaits, s.third, memory, s.spare);
  if (fixed) s.order(s.second, s.first);
  s.order(s.third, s.first);
  cudaFreeAsync(memory, s.first);
}

WRITER(write_beside_the_allocation) //= race
CASE(kernel_overtakes_the_allocation) {
  Scene s;
  int *memory;
  cudaMallocAsync(&memory, kBytes, s.first); //= race
  if (fixed) s.order(s.first, s.second);
  LAUNCH(write_beside_the_allocation, s.second, memory);
  cudaDeviceSynchronize();
  cudaFreeAsync(memory, s.first);
}

CASE(fill_overtakes_the_allocation) {
  Scene s;
  int *memory;
  cudaMallocAsync(&memory, kBytes, s.first);                      //= race
  cudaMemsetAsync(memory, 0, kBytes, fixed ? s.first : s.second); //= race
  cudaDeviceSynchronize();
  cudaFreeAsync(memory, s.first);
}

READER(read_before_the_fill) //= uninitialized-read
CASE(fill_comes_after_the_read) {
  int *memory = fresh(kCount);
  Scene s;
  if (fixed) cudaMemsetAsync(memory, 0, kBytes, s.first);
  LAUNCH(read_before_the_fill, s.first, memory, s.out);
  if (!fixed) cudaMemsetAsync(memory, 0, kBytes, s.first);
}

READER(read_before_the_copy) //= uninitialized-read
CASE(copy_comes_after_the_read) {
  int *memory = fresh(kCount);
  Scene s;
  if (fixed) cudaMemcpyAsync(memory, s.data, kBytes, cudaMemcpyDeviceToDevice, s.first);
  LAUNCH(read_before_the_copy, s.first, memory, s.out);
  if (!fixed) cudaMemcpyAsync(memory, s.data, kBytes, cudaMemcpyDeviceToDevice, s.first);
}

// The pool may give one stream the addresses that the other has freed, and then orders the two itself.
WRITER(write_a_temporary)
READER(read_a_temporary)
CASE(temporaries_in_two_streams) {
  Scene s;
  for (int round = 0; round < 6; round++) {
    cudaStream_t stream = round % 2 ? s.first : s.second;
    int *temporary;
    cudaMallocAsync(&temporary, kBytes, stream);
    LAUNCH(write_a_temporary, stream, temporary);
    LAUNCH(read_a_temporary, stream, temporary, round % 2 ? s.out : s.spare);
    cudaFreeAsync(temporary, stream);
  }
}
