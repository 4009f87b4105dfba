// The host's accesses to pinned memory that a copy may still be using. They are found by page, so each bug copies a
// whole allocation, or touches a page that lies wholly in its copy. The cases with no label are correct.
#include "streams.h"
#include <unistd.h>

constexpr int kPageBytes = 4096, kPageCount = kPageBytes / sizeof(int);

// Keeps the host's reads from being optimised away.
static volatile int seen;

CASE(source_refilled) {
  int *source = pinned(kCount);
  Scene s;
  cudaMemcpyAsync(s.data, source, kBytes, cudaMemcpyHostToDevice, s.first); //= race
  if (fixed) cudaStreamSynchronize(s.first);
  for (int index = 0; index < kCount; index++) source[index] = index; //= race
}

CASE(destination_read) {
  int *results = pinned(kCount);
  Scene s;
  cudaMemcpyAsync(results, s.data, kBytes, cudaMemcpyDeviceToHost, s.first); //= race
  if (fixed) cudaDeviceSynchronize();
  seen = results[5]; //= race
}

CASE(destination_written) {
  int *results = pinned(kCount);
  Scene s;
  cudaMemcpyAsync(results, s.data, kBytes, cudaMemcpyDeviceToHost, s.first); //= race
  while (fixed && cudaStreamQuery(s.first) == cudaErrorNotReady) usleep(100);
  results[5] = 1; //= race
}

CASE(read_after_the_wrong_stream) {
  int *results = pinned(kCount);
  Scene s;
  cudaMemcpyAsync(results, s.data, kBytes, cudaMemcpyDeviceToHost, s.first); //= race
  cudaStreamSynchronize(fixed ? s.first : s.second);
  seen = results[5]; //= race
}

CASE(read_after_the_wrong_event) {
  int *results = pinned(kCount);
  Scene s;
  cudaEventRecord(s.other_event, s.first);
  cudaMemcpyAsync(results, s.data, kBytes, cudaMemcpyDeviceToHost, s.first); //= race
  cudaEventRecord(s.event, s.first);
  cudaEventSynchronize(fixed ? s.event : s.other_event);
  seen = results[5]; //= race
}

// A stream's wait does not hold the host up.
CASE(read_after_only_a_stream_waits) {
  int *results = pinned(kCount);
  Scene s;
  cudaMemcpyAsync(results, s.data, kBytes, cudaMemcpyDeviceToHost, s.first); //= race
  s.order(s.first, s.second);
  if (fixed) cudaStreamSynchronize(s.second);
  seen = results[5]; //= race
}

CASE(registered_source_refilled) {
  int *source = (int *)aligned_alloc(kPageBytes, kPageBytes);
  memset(source, 0, kPageBytes);
  cudaHostRegister(source, kPageBytes, cudaHostRegisterDefault);
  Scene s(cudaStreamNonBlocking, kPageCount);
  cudaMemcpyAsync(s.data, source, kPageBytes, cudaMemcpyHostToDevice, s.first); //= race
  if (fixed) cudaStreamSynchronize(s.first);
  source[5] = 1; //= race
  cudaStreamSynchronize(s.first);
  cudaHostUnregister(source);
}

// Each half is two pages long, so the page of its middle lies within it, wherever it starts.
CASE(wrong_half_refilled) {
  constexpr int kHalf = 2 * kPageCount;
  int *lower = pinned(2 * kHalf), *upper = lower + kHalf;
  Scene s(cudaStreamNonBlocking, kHalf);
  cudaMemcpyAsync(s.data, lower, 2 * kPageBytes, cudaMemcpyHostToDevice, s.first);
  cudaEventRecord(s.event, s.first);
  cudaMemcpyAsync(s.out, upper, 2 * kPageBytes, cudaMemcpyHostToDevice, s.first); //= race
  cudaEventSynchronize(s.event);
  (fixed ? lower : upper)[kHalf / 2] = 1; //= race
}

__global__ void count_others(const int *data, int count, int value, int *others) {
  for (int index = ME; index < count; index += kCount)
    if (data[index] != value) atomicAdd(others, 1);
}

static void expect_on_device(const int *data, int count, int value) {
  int *counter = zeroed(1), others;
  cudaDeviceSynchronize();
  count_others<<<1, kCount>>>(data, count, value, counter);
  cudaMemcpy(&others, counter, sizeof others, cudaMemcpyDeviceToHost);
  EXPECT(others == 0);
}

// The host fills one half while the other is copied.
static void send_by_halves(int half) {
  constexpr int kRounds = 6;
  int *halves = pinned(2 * half);
  Scene s(cudaStreamNonBlocking, kRounds * half);
  for (int round = 0; round < kRounds; round++) {
    int *source = halves + round % 2 * half;
    cudaEvent_t sent = round % 2 ? s.event : s.other_event;
    cudaEventSynchronize(sent);
    for (int index = 0; index < half; index++) source[index] = round;
    cudaMemcpyAsync(s.data + round * half, source, half * sizeof(int), cudaMemcpyHostToDevice, s.first);
    cudaEventRecord(sent, s.first);
  }
  for (int round = 0; round < kRounds; round++) expect_on_device(s.data + round * half, half, round);
}
CASE(small_halves) { send_by_halves(kCount); }
CASE(halves_of_a_page) { send_by_halves(kPageCount); }
CASE(halves_that_share_a_page) { send_by_halves(2 * kPageCount + kCount); }

// A system call that meets a protected page fails, where the program's own access would only fault.
static void pipe_beside_a_copy(int half, cudaMemcpyKind direction) {
  int *copied = pinned(2 * half), *piped = copied + half;
  Scene s(cudaStreamNonBlocking, half);
  int ends[2];
  EXPECT(pipe(ends) == 0);
  bool is_sent = direction == cudaMemcpyHostToDevice;
  cudaMemcpyAsync(is_sent ? s.data : copied, is_sent ? copied : s.data, half * sizeof(int), direction,
                  s.first);
  EXPECT(write(ends[1], piped, kBytes) == ssize_t(kBytes));
  EXPECT(read(ends[0], piped, kBytes) == ssize_t(kBytes));
  for (int end : ends) close(end);
}
CASE(system_calls_on_the_other_half) {
  for (int half : {kCount, kPageCount, 2 * kPageCount + kCount})
    for (cudaMemcpyKind direction : {cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost})
      pipe_beside_a_copy(half, direction);
}

static void add_one(void *buffer) {
  for (int index = 0; index < kCount; index++) static_cast<int *>(buffer)[index]++;
}
CASE(host_functions_in_stream_order) {
  int *buffer = pinned(kCount);
  Scene s;
  for (int round = 0; round < 3; round++) {
    cudaLaunchHostFunc(s.first, add_one, buffer);
    cudaMemcpyAsync(s.data, buffer, kBytes, cudaMemcpyHostToDevice, s.first);
    cudaLaunchHostFunc(s.first, add_one, buffer);
    cudaMemcpyAsync(buffer, s.data, kBytes, cudaMemcpyDeviceToHost, s.first);
  }
  cudaStreamSynchronize(s.first);
  EXPECT(buffer[0] == 3);
}

CASE(source_read_while_it_is_copied) {
  int *source = pinned(kCount);
  Scene s;
  int ends[2];
  EXPECT(pipe(ends) == 0);
  cudaMemcpyAsync(s.data, source, kBytes, cudaMemcpyHostToDevice, s.first);
  seen = source[5];
  EXPECT(write(ends[1], source, kBytes) == ssize_t(kBytes));
  for (int end : ends) close(end);
}

CASE(copies_through_one_buffer) {
  int *staging = pinned(kCount);
  Scene s;
  cudaMemsetAsync(s.data, 0xff, kBytes, s.first);
  cudaMemcpyAsync(staging, s.data, kBytes, cudaMemcpyDeviceToHost, s.first);
  cudaMemcpyAsync(s.out, staging, kBytes, cudaMemcpyHostToDevice, s.first);
  expect_on_device(s.out, kCount, -1);
}
