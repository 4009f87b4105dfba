// Work in two streams that nothing orders: events, waits by the host, and the default streams.
#include "streams.h"
#include <atomic>
#include <thread>

// This comes first, so that the program has had only one stream when its writer starts.
WRITER(write_before_any_stream) //= race
READER(read_in_the_new_stream)  //= race
CASE(stream_created_after_the_launch) {
  int *data = zeroed(kCount), *out = zeroed(kCount);
  cudaDeviceSynchronize();
  LAUNCH(write_before_any_stream, 0, data);
  cudaStream_t late = new_stream();
  if (fixed) cudaStreamSynchronize(0);
  LAUNCH(read_in_the_new_stream, late, data, out);
}

WRITER(write_then_read)  //= race
READER(read_after_write) //= race
CASE(read_after_write) {
  Scene s;
  LAUNCH(write_then_read, s.first, s.data);
  if (fixed) s.order(s.first, s.second);
  LAUNCH(read_after_write, s.second, s.data, s.out);
}

READER(read_then_write)  //= race
WRITER(write_after_read) //= race
CASE(write_after_read) {
  Scene s;
  LAUNCH(read_then_write, s.first, s.data, s.out);
  if (fixed) s.order(s.first, s.second);
  LAUNCH(write_after_read, s.second, s.data);
}

WRITER(write_then_write)  //= race
WRITER(write_after_write) //= race
CASE(write_after_write) {
  Scene s;
  LAUNCH(write_then_write, s.first, s.data);
  if (fixed) s.order(s.first, s.second);
  LAUNCH(write_after_write, s.second, s.data);
}

WRITER(write_before_the_right_event) //= race
READER(read_after_the_wrong_event)   //= race
CASE(wait_for_the_wrong_event) {
  Scene s;
  LAUNCH(write_before_the_right_event, s.first, s.data);
  cudaEventRecord(s.event, s.first);
  cudaEventRecord(s.other_event, s.third);
  cudaStreamWaitEvent(s.second, fixed ? s.event : s.other_event);
  LAUNCH(read_after_the_wrong_event, s.second, s.data, s.out);
}

WRITER(write_after_the_record)      //= race
READER(read_after_the_early_record) //= race
CASE(event_recorded_before_the_producer) {
  Scene s;
  if (!fixed) cudaEventRecord(s.event, s.first);
  LAUNCH(write_after_the_record, s.first, s.data);
  if (fixed) cudaEventRecord(s.event, s.first);
  cudaStreamWaitEvent(s.second, s.event);
  LAUNCH(read_after_the_early_record, s.second, s.data, s.out);
}

WRITER(write_before_the_late_record) //= race
READER(read_after_the_early_wait)    //= race
CASE(wait_before_the_record) {
  Scene s;
  LAUNCH(write_before_the_late_record, s.first, s.data);
  if (!fixed) cudaStreamWaitEvent(s.second, s.event);
  cudaEventRecord(s.event, s.first);
  if (fixed) cudaStreamWaitEvent(s.second, s.event);
  LAUNCH(read_after_the_early_wait, s.second, s.data, s.out);
}

// A wait takes the event as it is then, so recording it again afterwards is harmless.
WRITER(write_before_both_records) //= race
READER(read_after_both_records)   //= race
CASE(event_recorded_again) {
  Scene s;
  LAUNCH(write_before_both_records, s.first, s.data);
  cudaEventRecord(s.event, s.first);
  if (fixed) cudaStreamWaitEvent(s.second, s.event);
  cudaEventRecord(s.event, s.third);
  if (!fixed) cudaStreamWaitEvent(s.second, s.event);
  LAUNCH(read_after_both_records, s.second, s.data, s.out);
}

WRITER(write_at_the_start_of_a_chain) //= race
READER(read_at_the_end_of_a_chain)    //= race
CASE(chain_linked_backwards) {
  Scene s;
  LAUNCH(write_at_the_start_of_a_chain, s.first, s.data);
  if (fixed) s.order(s.first, s.third);
  s.order(s.third, s.second);
  if (!fixed) s.order(s.first, s.third);
  LAUNCH(read_at_the_end_of_a_chain, s.second, s.data, s.out);
}

WRITER(write_in_the_stream_left_running) //= race
READER(read_after_synchronising)         //= race
CASE(wrong_stream_synchronised) {
  Scene s;
  LAUNCH(write_in_the_stream_left_running, s.first, s.data);
  cudaStreamSynchronize(fixed ? s.first : s.second);
  LAUNCH(read_after_synchronising, s.second, s.data, s.out);
}

WRITER(write_in_the_legacy_stream)    //= race
READER(read_beside_the_legacy_stream) //= race
CASE(legacy_and_non_blocking) {
  Scene s(fixed ? cudaStreamDefault : cudaStreamNonBlocking);
  LAUNCH(write_in_the_legacy_stream, 0, s.data);
  LAUNCH(read_beside_the_legacy_stream, s.first, s.data, s.out);
}

WRITER(write_in_a_blocking_stream) //= race
READER(read_in_a_blocking_stream)  //= race
CASE(two_blocking_streams) {
  Scene s(cudaStreamDefault);
  LAUNCH(write_in_a_blocking_stream, s.first, s.data);
  if (fixed) cudaMemsetAsync(s.spare, 0, kBytes, cudaStreamLegacy);
  LAUNCH(read_in_a_blocking_stream, s.second, s.data, s.out);
}

// Joining a thread does not wait for its stream.
WRITER(write_in_one_thread)    //= race
READER(read_in_another_thread) //= race
CASE(per_thread_streams) {
  Scene s;
  std::thread writer([&] {
    LAUNCH(write_in_one_thread, cudaStreamPerThread, s.data);
    if (fixed) cudaStreamSynchronize(cudaStreamPerThread);
  });
  if (fixed) writer.join();
  std::thread reader([&] { LAUNCH(read_in_another_thread, cudaStreamPerThread, s.data, s.out); });
  if (!fixed) writer.join();
  reader.join();
}

// A fill of device memory may return before it is done.
READER(read_after_a_fill) //= race
CASE(fill_and_non_blocking) {
  Scene s(fixed ? cudaStreamDefault : cudaStreamNonBlocking);
  cudaMemset(s.data, 1, kBytes); //= race
  LAUNCH(read_after_a_fill, s.first, s.data, s.out);
}

// So may a copy within the device. One to the host may not.
WRITER(write_after_a_copy) //= race
CASE(device_copy_and_non_blocking) {
  Scene s;
  int host[kCount];
  if (fixed) cudaMemcpy(host, s.data, kBytes, cudaMemcpyDeviceToHost);
  if (!fixed) cudaMemcpy(s.out, s.data, kBytes, cudaMemcpyDeviceToDevice); //= race
  LAUNCH(write_after_a_copy, s.first, s.data);
}

// A copy from pageable memory returns once its bytes are staged.
READER(read_after_a_staged_copy) //= staged-copy
CASE(pageable_copy_and_non_blocking) {
  int pageable[kCount] = {};
  int *source = fixed ? pinned(kCount) : pageable;
  Scene s;
  cudaMemcpy(s.data, source, kBytes, cudaMemcpyHostToDevice); //= staged-copy
  LAUNCH(read_after_a_staged_copy, s.first, s.data, s.out);
}

WRITER(write_before_polling_an_event) //= race
READER(read_after_polling_an_event)   //= race
CASE(wrong_event_polled) {
  Scene s;
  LAUNCH(write_before_polling_an_event, s.first, s.data);
  cudaEventRecord(s.event, fixed ? s.first : s.third);
  while (cudaEventQuery(s.event) == cudaErrorNotReady) std::this_thread::yield();
  LAUNCH(read_after_polling_an_event, s.second, s.data, s.out);
}

WRITER(write_before_polling_a_stream) //= race
READER(read_after_polling_a_stream)   //= race
CASE(wrong_stream_polled) {
  Scene s;
  LAUNCH(write_before_polling_a_stream, s.first, s.data);
  while (cudaStreamQuery(fixed ? s.first : s.third) == cudaErrorNotReady) std::this_thread::yield();
  LAUNCH(read_after_polling_a_stream, s.second, s.data, s.out);
}

// cudaFree waits for the device, and cudaFreeAsync does not.
WRITER(write_before_a_free) //= race
READER(read_after_a_free)   //= race
CASE(free_that_does_not_wait) {
  int *pooled;
  cudaMallocAsync(&pooled, kBytes, 0);
  Scene s;
  LAUNCH(write_before_a_free, s.first, s.data);
  if (fixed) cudaFree(s.spare);
  cudaFreeAsync(pooled, s.first);
  LAUNCH(read_after_a_free, s.second, s.data, s.out);
}

static void raise_flag(void *flag) { *static_cast<std::atomic<bool> *>(flag) = true; }

WRITER(write_before_a_host_function) //= race
READER(read_after_a_host_function)   //= race
CASE(host_function_in_the_wrong_stream) {
  std::atomic<bool> is_done{false};
  Scene s;
  LAUNCH(write_before_a_host_function, s.first, s.data);
  cudaLaunchHostFunc(fixed ? s.first : s.third, raise_flag, &is_done);
  while (!is_done) std::this_thread::yield();
  LAUNCH(read_after_a_host_function, s.second, s.data, s.out);
}

READER(earlier_reader_forgotten) //= race
READER(later_reader_awaited)
WRITER(write_after_the_later_reader) //= race
CASE(writer_forgets_the_earlier_reader) {
  Scene s;
  LAUNCH(earlier_reader_forgotten, s.first, s.data, s.out);
  LAUNCH(later_reader_awaited, s.second, s.data, s.spare);
  if (fixed) s.order(s.first, s.third);
  s.order(s.second, s.third);
  LAUNCH(write_after_the_later_reader, s.third, s.data);
}

READER(earlier_reader_awaited)
READER(later_reader_forgotten)         //= race
WRITER(write_after_the_earlier_reader) //= race
CASE(writer_forgets_the_later_reader) {
  Scene s;
  LAUNCH(earlier_reader_awaited, s.first, s.data, s.out);
  LAUNCH(later_reader_forgotten, s.second, s.data, s.spare);
  s.order(s.first, s.third);
  if (fixed) s.order(s.second, s.third);
  LAUNCH(write_after_the_earlier_reader, s.third, s.data);
}
