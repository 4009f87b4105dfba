// Streams that share a buffer: by parts, by copies and fills, by atomics and by flags.
#include "streams.h"

WRITER(write_the_lower_half) //= race
WRITER(write_the_upper_half) //= race
CASE(halves_overlap_by_one) {
  Scene s(cudaStreamNonBlocking, 2 * kCount);
  LAUNCH(write_the_lower_half, s.first, s.data);
  LAUNCH(write_the_upper_half, s.second, s.data + (fixed ? kCount : kCount - 1));
}

KERNEL write_even_elements(int *data) { data[2 * ME] = 1; }        //= race
KERNEL write_odd_elements(int *data) { data[2 * ME + fixed] = 2; } //= race
CASE(alternate_elements) {
  Scene s(cudaStreamNonBlocking, 2 * kCount);
  LAUNCH(write_even_elements, s.first, s.data);
  LAUNCH(write_odd_elements, s.second, s.data);
}

KERNEL write_even_bytes(char *data) { data[2 * ME] = 1; }        //= race
KERNEL write_odd_bytes(char *data) { data[2 * ME + fixed] = 2; } //= race
CASE(alternate_bytes) {
  Scene s;
  LAUNCH(write_even_bytes, s.first, (char *)s.data);
  LAUNCH(write_odd_bytes, s.second, (char *)s.data);
}

// The buffers have 8 rows of 8 elements, and each copy takes 4 columns.
CASE(columns_overlap) {
  constexpr size_t kPitch = 8 * sizeof(int), kWidth = 4 * sizeof(int);
  Scene s;
  int *left = s.data, *right = s.data + (fixed ? 4 : 3);
  cudaMemcpy2DAsync(left, kPitch, s.out, kPitch, kWidth, 8, cudaMemcpyDefault, s.first);     //= race
  cudaMemcpy2DAsync(right, kPitch, s.spare, kPitch, kWidth, 8, cudaMemcpyDefault, s.second); //= race
}

CASE(copy_of_a_copy) {
  Scene s;
  cudaMemcpyAsync(s.data, s.spare, kBytes, cudaMemcpyDeviceToDevice, s.first); //= race
  if (fixed) s.order(s.first, s.second);
  cudaMemcpyAsync(s.out, s.data, kBytes, cudaMemcpyDeviceToDevice, s.second); //= race
}

WRITER(write_the_results) //= race
CASE(results_fetched_in_another_stream) {
  int *results = pinned(kCount);
  Scene s;
  LAUNCH(write_the_results, s.first, s.data);
  cudaMemcpyAsync(results, s.data, kBytes, cudaMemcpyDeviceToHost, fixed ? s.first : s.second); //= race
}

READER(read_the_old_input) //= race
CASE(next_input_sent_too_early) {
  int *input = pinned(kCount);
  Scene s;
  LAUNCH(read_the_old_input, s.first, s.data, s.out);
  if (fixed) s.order(s.first, s.second);
  cudaMemcpyAsync(s.data, input, kBytes, cudaMemcpyHostToDevice, s.second); //= race
}

KERNEL count_after_a_fill(int *sum) { atomicAdd(sum, 1); } //= race
CASE(counter_cleared_in_another_stream) {
  Scene s;
  cudaMemsetAsync(s.data, 0, sizeof(int), fixed ? s.first : s.second); //= race
  LAUNCH(count_after_a_fill, s.first, s.data);
}

KERNEL add_atomically(int *sum) { atomicAdd(sum, 1); } //= race
KERNEL add_plainly(int *sum) {
  if (fixed) atomicAdd(sum, 2);
  if (!fixed) *sum += 2; //= race
}
CASE(plain_add_beside_atomics) {
  Scene s;
  LAUNCH(add_atomically, s.first, s.data);
  add_plainly<fixed><<<1, 1, 0, s.second>>>(s.data);
}

KERNEL send_without_a_fence(int *data, int *flag) {
  *data = 1; //= race
  if (fixed) __threadfence();
  atomicExch(flag, 1);
}
KERNEL receive_without_a_fence(const int *data, int *flag, int *out) {
  while (atomicAdd(flag, 0) == 0) {
  }
  if (fixed) __threadfence();
  *out = *data; //= race
}
CASE(flag_without_fences) {
  Scene s;
  send_without_a_fence<fixed><<<1, 1, 0, s.first>>>(s.data, s.spare);
  receive_without_a_fence<fixed><<<1, 1, 0, s.second>>>(s.data, s.spare, s.out);
}

KERNEL receive_from_a_later_launch(const int *data, int *flag, int *out) {
  while (atomicAdd(flag, 0) == 0) {
  }
  __threadfence();
  *out = *data; //= race
}
KERNEL send_to_an_earlier_launch(int *data, int *flag) {
  *data = 1; //= race
  if (fixed) __threadfence();
  atomicExch(flag, 1);
}
CASE(receiver_launched_first) {
  // Loading a kernel lazily may wait for the device, where the receiver waits for that kernel.
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, receive_from_a_later_launch<fixed>);
  cudaFuncGetAttributes(&attributes, send_to_an_earlier_launch<fixed>);
  Scene s;
  receive_from_a_later_launch<fixed><<<1, 1, 0, s.first>>>(s.data, s.spare, s.out);
  send_to_an_earlier_launch<fixed><<<1, 1, 0, s.second>>>(s.data, s.spare);
}

KERNEL receive_from_copies(const int *data, volatile int *flag, int *out) {
  while (*flag == 0) {
  }
  *out = *data; //= race
}
CASE(flag_set_by_a_copy_in_the_wrong_stream) {
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, receive_from_copies<fixed>);
  int *one = pinned(1);
  *one = 1;
  Scene s;
  receive_from_copies<fixed><<<1, 1, 0, s.first>>>(s.data, s.spare, s.out);
  cudaMemcpyAsync(s.data, one, sizeof(int), cudaMemcpyHostToDevice, s.second); //= race
  cudaMemcpyAsync(s.spare, one, sizeof(int), cudaMemcpyHostToDevice, fixed ? s.second : s.third);
}

__device__ int scratch[kCount];
KERNEL write_a_variable() { scratch[ME] = 1; }              //= race
KERNEL read_a_variable(int *out) { out[ME] = scratch[ME]; } //= race
CASE(variable_in_two_streams) {
  Scene s;
  write_a_variable<fixed><<<1, kCount, 0, s.first>>>();
  if (fixed) s.order(s.first, s.second);
  LAUNCH(read_a_variable, s.second, s.out);
}

__device__ int settings[kCount];
KERNEL read_the_settings(int *out) { out[ME] = settings[ME]; } //= race
CASE(variable_set_in_another_stream) {
  Scene s;
  cudaMemcpyToSymbolAsync(settings, s.data, kBytes, 0, cudaMemcpyDeviceToDevice, s.first); //= race
  LAUNCH(read_the_settings, fixed ? s.first : s.second, s.out);
}
