// Graphs whose nodes lack an edge, and graphs beside other work. A copy's or a fill's place is its graph's launch.
#include "streams.h"

static cudaGraph_t new_graph() {
  cudaGraph_t graph;
  cudaGraphCreate(&graph, 0);
  return graph;
}

template <class... Parameters, class... Arguments>
static cudaGraphNode_t add_kernel(cudaGraph_t graph, void (*kernel)(Parameters...), Arguments... arguments) {
  void *addresses[] = {&arguments...};
  cudaKernelNodeParams launch = {(void *)kernel, dim3(1), dim3(kCount), 0, addresses};
  cudaGraphNode_t node;
  cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch);
  return node;
}

static void add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  cudaGraphAddDependencies(graph, &from, &to, nullptr, 1);
}

static cudaGraphExec_t instantiated(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  EXPECT(cudaGraphInstantiate(&executable, graph) == cudaSuccess);
  return executable;
}

static cudaGraphExec_t end_capture(cudaStream_t stream) {
  cudaGraph_t graph;
  EXPECT(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  return instantiated(graph);
}

WRITER(write_in_a_node) //= race
READER(read_in_a_node)  //= race
CASE(missing_edge) {
  Scene s;
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t writer = add_kernel(graph, write_in_a_node<fixed>, s.data);
  cudaGraphNode_t reader = add_kernel(graph, read_in_a_node<fixed>, s.data, s.out);
  if (fixed) add_edge(graph, writer, reader);
  cudaGraphLaunch(instantiated(graph), s.first);
}

// The nodes are added against the order of the edges.
READER(read_after_an_empty_node)   //= race
WRITER(write_before_an_empty_node) //= race
CASE(empty_node_joins_nothing) {
  Scene s;
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t reader = add_kernel(graph, read_after_an_empty_node<fixed>, s.data, s.out);
  cudaGraphNode_t join;
  cudaGraphAddEmptyNode(&join, graph, nullptr, 0);
  cudaGraphNode_t writer = add_kernel(graph, write_before_an_empty_node<fixed>, s.data);
  if (fixed) add_edge(graph, writer, join);
  add_edge(graph, join, reader);
  cudaGraphLaunch(instantiated(graph), s.first);
}

// Only the order of their grids tells these nodes apart, and that follows the edges.
__global__ void move_on(int *to, const int *from) { to[ME] = from[ME]; }
CASE(one_kernel_added_against_its_edge) {
  Scene s;
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t reader = add_kernel(graph, move_on, s.out, s.data);
  add_kernel(graph, move_on, s.spare, s.spare);
  add_edge(graph, add_kernel(graph, move_on, s.data, s.data), reader);
  cudaGraphLaunch(instantiated(graph), s.first);
}

WRITER(write_in_the_trunk) //= race
READER(read_in_the_branch) //= race
CASE(capture_forks_too_early) {
  Scene s;
  cudaStreamBeginCapture(s.first, cudaStreamCaptureModeGlobal);
  if (!fixed) s.order(s.first, s.second);
  LAUNCH(write_in_the_trunk, s.first, s.data);
  if (fixed) s.order(s.first, s.second);
  LAUNCH(read_in_the_branch, s.second, s.data, s.out);
  s.order(s.second, s.first);
  cudaGraphLaunch(end_capture(s.first), s.first);
}

WRITER(write_in_the_branch) //= race
READER(read_in_the_trunk)   //= race
CASE(capture_joins_too_late) {
  Scene s;
  cudaStreamBeginCapture(s.first, cudaStreamCaptureModeGlobal);
  s.order(s.first, s.second);
  LAUNCH(write_in_the_branch, s.second, s.data);
  if (fixed) s.order(s.second, s.first);
  LAUNCH(read_in_the_trunk, s.first, s.data, s.out);
  if (!fixed) s.order(s.second, s.first);
  cudaGraphExec_t executable = end_capture(s.first);
  for (int round = 0; round < 3; round++) cudaGraphLaunch(executable, s.first);
}

READER(read_beside_a_fill_node) //= race
CASE(fill_node_without_an_edge) {
  Scene s;
  cudaGraph_t graph = new_graph();
  cudaMemsetParams ones = {s.data, 0, 1, sizeof(int), kCount, 1};
  cudaGraphNode_t fill;
  cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &ones);
  cudaGraphNode_t reader = add_kernel(graph, read_beside_a_fill_node<fixed>, s.data, s.out);
  if (fixed) add_edge(graph, fill, reader);
  cudaGraphLaunch(instantiated(graph), s.first); //= race
}

WRITER(write_beside_a_copy_node) //= race
CASE(copy_node_without_an_edge) {
  Scene s;
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t writer = add_kernel(graph, write_beside_a_copy_node<fixed>, s.data);
  cudaGraphNode_t copy;
  cudaGraphAddMemcpyNode1D(&copy, graph, &writer, fixed ? 1 : 0, s.out, s.data, kBytes,
                           cudaMemcpyDeviceToDevice);
  cudaGraphLaunch(instantiated(graph), s.first); //= race
}

WRITER(write_in_the_child) //= race
READER(read_in_the_parent) //= race
CASE(child_graph_without_an_edge) {
  Scene s;
  cudaGraph_t graph = new_graph(), child = new_graph();
  add_kernel(child, write_in_the_child<fixed>, s.data);
  cudaGraphNode_t writer;
  cudaGraphAddChildGraphNode(&writer, graph, nullptr, 0, child);
  cudaGraphNode_t reader = add_kernel(graph, read_in_the_parent<fixed>, s.data, s.out);
  if (fixed) add_edge(graph, writer, reader);
  cudaGraphLaunch(instantiated(graph), s.first);
}

// A graph runs in the stream of its launch, not in that of its capture.
WRITER(write_in_a_replay)    //= race
READER(read_beside_a_replay) //= race
CASE(graph_and_another_stream) {
  Scene s;
  cudaStreamBeginCapture(s.first, cudaStreamCaptureModeGlobal);
  LAUNCH(write_in_a_replay, s.first, s.data);
  cudaGraphLaunch(end_capture(s.first), s.second);
  LAUNCH(read_beside_a_replay, fixed ? s.second : s.first, s.data, s.out);
}

WRITER(write_in_one_graph)    //= race
READER(read_in_another_graph) //= race
CASE(two_graphs_in_two_streams) {
  Scene s;
  cudaGraph_t writing = new_graph(), reading = new_graph();
  add_kernel(writing, write_in_one_graph<fixed>, s.data);
  add_kernel(reading, read_in_another_graph<fixed>, s.data, s.out);
  cudaGraphExec_t writer = instantiated(writing), reader = instantiated(reading);
  cudaGraphLaunch(writer, s.first);
  if (fixed) s.order(s.first, s.second);
  cudaGraphLaunch(reader, s.second);
}

// Launches of one executable graph follow each other, whatever their streams.
KERNEL increment(int *data) { data[ME]++; }
CASE(one_graph_in_two_streams) {
  Scene s;
  cudaGraph_t graph = new_graph();
  add_kernel(graph, increment<fixed>, s.data);
  cudaGraphExec_t executable = instantiated(graph);
  cudaGraphLaunch(executable, s.first);
  cudaGraphLaunch(executable, s.second);
}

WRITER(write_beside_a_record_node) //= race
READER(read_after_a_record_node)   //= race
CASE(record_node_comes_too_early) {
  Scene s;
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t writer = add_kernel(graph, write_beside_a_record_node<fixed>, s.data);
  cudaGraphNode_t record;
  cudaGraphAddEventRecordNode(&record, graph, nullptr, 0, s.event);
  if (fixed) add_edge(graph, writer, record);
  if (!fixed) add_edge(graph, record, writer);
  cudaGraphLaunch(instantiated(graph), s.first);
  cudaStreamWaitEvent(s.second, s.event);
  LAUNCH(read_after_a_record_node, s.second, s.data, s.out);
}

WRITER(write_before_a_wait_node) //= race
READER(read_beside_a_wait_node)  //= race
CASE(wait_node_without_an_edge) {
  Scene s;
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t wait;
  cudaGraphAddEventWaitNode(&wait, graph, nullptr, 0, s.event);
  cudaGraphNode_t reader = add_kernel(graph, read_beside_a_wait_node<fixed>, s.data, s.out);
  if (fixed) add_edge(graph, wait, reader);
  cudaGraphExec_t executable = instantiated(graph);
  LAUNCH(write_before_a_wait_node, s.first, s.data);
  cudaEventRecord(s.event, s.first);
  cudaGraphLaunch(executable, s.second);
}
