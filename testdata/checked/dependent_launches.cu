// Programmatic dependent launches, which may start before the kernel ahead of them in their stream has ended.
#include "streams.h"

#define EARLY_WRITER(name)                                                                                   \
  KERNEL name(int *data) {                                                                                   \
    cudaTriggerProgrammaticLaunchCompletion();                                                               \
    data[ME] = __LINE__;                                                                                     \
  }

template <class Kernel, class... Arguments>
static void launch_dependent(bool may_start_early, Kernel kernel, cudaStream_t stream,
                             Arguments... arguments) {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = may_start_early;
  cudaLaunchConfig_t config = {dim3(1), dim3(kCount), 0, stream, &attribute, 1};
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

EARLY_WRITER(write_for_a_hasty_reader) //= race
KERNEL read_before_the_wait(const int *data, int *out) {
  if (fixed) cudaGridDependencySynchronize();
  out[ME] = data[ME]; //= race
  if (!fixed) cudaGridDependencySynchronize();
}
CASE(read_before_the_wait) {
  Scene s;
  LAUNCH(write_for_a_hasty_reader, s.first, s.data);
  launch_dependent(true, read_before_the_wait<fixed>, s.first, s.data, s.out);
}

// A kernel that never waits is right in an ordinary launch.
EARLY_WRITER(write_for_a_plain_reader) //= race
READER(read_without_a_wait)            //= race
CASE(read_without_a_wait) {
  Scene s;
  LAUNCH(write_for_a_plain_reader, s.first, s.data);
  launch_dependent(!fixed, read_without_a_wait<fixed>, s.first, s.data, s.out);
}

// What the kernel ahead does not write may be read before the wait.
EARLY_WRITER(write_beside_a_prologue) //= race
KERNEL read_in_a_prologue(const int *weights, const int *data, int *out) {
  out[ME] = weights[ME]; //= race
  cudaGridDependencySynchronize();
  out[ME] += data[ME];
}
CASE(prologue_reads_the_result) {
  Scene s;
  LAUNCH(write_beside_a_prologue, s.first, s.data);
  launch_dependent(true, read_in_a_prologue<fixed>, s.first, fixed ? s.spare : s.data, s.data, s.out);
}

EARLY_WRITER(write_before_a_programmatic_edge) //= race
KERNEL read_after_a_programmatic_edge(const int *data, int *out) {
  if (fixed) cudaGridDependencySynchronize();
  out[ME] = data[ME]; //= race
}
CASE(captured_without_a_wait) {
  Scene s;
  cudaStreamBeginCapture(s.first, cudaStreamCaptureModeGlobal);
  LAUNCH(write_before_a_programmatic_edge, s.first, s.data);
  launch_dependent(true, read_after_a_programmatic_edge<fixed>, s.first, s.data, s.out);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamEndCapture(s.first, &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, s.first);
}
