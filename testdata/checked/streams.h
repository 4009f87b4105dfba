// What the cases about the order of streams share. A bug here has one pair of conflicting lines, whatever the timing.
#pragma once
#include "cases.h"
#include <cstdlib>

#define ME threadIdx.x
constexpr int kCount = 64;
constexpr size_t kBytes = kCount * sizeof(int);

// Each use is a kernel with a line of its own, so that findings stay apart. No two writers store the same value.
#define WRITER(name)                                                                                         \
  KERNEL name(int *data) { data[ME] = __LINE__; }
#define READER(name)                                                                                         \
  KERNEL name(const int *data, int *out) { out[ME] = data[ME]; }
#define LAUNCH(name, stream, ...) name<fixed><<<1, kCount, 0, stream>>>(__VA_ARGS__)

#define EXPECT(condition)                                                                                    \
  if (!(condition)) {                                                                                        \
    printf("line %d: expected %s\n", __LINE__, #condition);                                                  \
    exit(4);                                                                                                 \
  }

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, flags);
  return stream;
}

inline cudaEvent_t new_event() {
  cudaEvent_t event;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  return event;
}

inline int *pinned(size_t count) {
  int *memory;
  cudaMallocHost(&memory, count * sizeof(int));
  memset(memory, 0, count * sizeof(int));
  return memory;
}

// Streams, events and zeroed buffers, on an idle device. A case allocates nothing later, since that may synchronise.
struct Scene {
  explicit Scene(unsigned flags = cudaStreamNonBlocking, size_t count = kCount)
      : first(new_stream(flags)), second(new_stream(flags)), third(new_stream(flags)), data(zeroed(count)),
        out(zeroed(count)), spare(zeroed(count)) {
    cudaDeviceSynchronize();
  }

  ~Scene() {
    cudaDeviceSynchronize();
    for (cudaStream_t stream : {first, second, third}) cudaStreamDestroy(stream);
    for (cudaEvent_t one : {event, other_event}) cudaEventDestroy(one);
  }

  // Makes what follows in `later` wait for what `earlier` holds now.
  void order(cudaStream_t earlier, cudaStream_t later) {
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event);
  }

  cudaStream_t first, second, third;
  cudaEvent_t event = new_event(), other_event = new_event();
  int *data, *out, *spare;
};
