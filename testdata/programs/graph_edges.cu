// Prints the edges that graphs get and what their nodes compute. Build it with `--default-stream per-thread`, for sm_90.
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

// Each call adds a decimal digit, so the number spells the order of the calls.
__global__ void append(int *number, int digit) {
  cudaGridDependencySynchronize();
  *number = *number * 10 + digit;
  cudaTriggerProgrammaticLaunchCompletion();
}

static std::vector<cudaGraphNode_t> nodes_of(cudaGraph_t graph) {
  size_t count;
  cudaGraphGetNodes(graph, nullptr, &count);
  std::vector<cudaGraphNode_t> nodes(count);
  cudaGraphGetNodes(graph, nodes.data(), &count);
  return nodes;
}

// An edge is `from>to`, or `from~to` if it is programmatic.
static void print_edges(cudaGraph_t graph) {
  std::vector<cudaGraphNode_t> nodes = nodes_of(graph);
  auto name = [&](cudaGraphNode_t node) {
    return std::to_string(std::find(nodes.begin(), nodes.end(), node) - nodes.begin());
  };
  cudaGraphNode_t from[16], to[16];
  cudaGraphEdgeData data[16];
  size_t count = 16;
  cudaGraphGetEdges(graph, from, to, data, &count);
  std::vector<std::string> edges;
  for (size_t index = 0; index < count; index++) {
    bool is_programmatic = data[index].type == cudaGraphDependencyTypeProgrammatic;
    edges.push_back(name(from[index]) + (is_programmatic ? "~" : ">") + name(to[index]));
  }
  std::sort(edges.begin(), edges.end());
  for (const std::string &edge : edges) printf("%s ", edge.c_str());
}

static cudaGraphNode_t add_append(cudaGraph_t graph, int *number, int digit) {
  void *arguments[] = {&number, &digit};
  cudaKernelNodeParams launch = {(void *)append, dim3(1), dim3(1), 0, arguments};
  cudaGraphNode_t node;
  cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch);
  return node;
}

static void replay(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, 0);
  cudaStreamSynchronize(0);
}

static cudaEvent_t new_event() {
  cudaEvent_t event;
  cudaEventCreate(&event);
  return event;
}

static void fork_and_join(int *numbers, int *results) {
  cudaStream_t side;
  cudaStreamCreate(&side);
  cudaEvent_t forked = new_event(), joined = new_event();
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t dependent = {dim3(1), dim3(1), 0, 0, &early, 1};

  cudaGraph_t graph;
  cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal);
  cudaMemsetAsync(numbers, 0, 8);
  cudaEventRecord(forked);
  append<<<1, 1, 0, cudaStreamPerThread>>>(numbers, 1);
  cudaLaunchKernelEx(&dependent, append, numbers, 2);
  cudaStreamWaitEvent(side, forked);
  append<<<1, 1, 0, side>>>(numbers + 1, 3);
  cudaEventRecord(joined, side);
  cudaStreamWaitEvent(0, joined);
  cudaMemcpyAsync(results, numbers, 8, cudaMemcpyDeviceToHost);
  cudaStreamEndCapture(0, &graph);
  print_edges(graph);
  replay(graph);
  printf("give %d %d\n", results[0], results[1]);

  cudaMemsetParams fill;
  cudaMemcpy3DParms copy;
  cudaGraphMemsetNodeGetParams(nodes_of(graph)[0], &fill);
  cudaGraphMemcpyNodeGetParams(nodes_of(graph)[4], &copy);
  if (fill.dst == numbers) printf("fills %zu\n", fill.width * fill.elementSize);
  if (copy.srcPtr.ptr == numbers && copy.dstPtr.ptr == results) printf("copies %zu\n", copy.extent.width);

  cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal);
  cudaEventRecord(forked);
  cudaStreamWaitEvent(side, forked);
  append<<<1, 1, 0, side>>>(numbers, 1);
  puts(cudaGetErrorName(cudaStreamEndCapture(0, &graph)));
}

// The edges lead against the order in which the nodes are added.
static void explicit_nodes(int *number, int *result) {
  cudaGraph_t graph, child, held_child;
  cudaGraphCreate(&graph, 0);
  cudaGraphCreate(&child, 0);
  cudaGraphNode_t third = add_append(child, number, 3), second = add_append(child, number, 2);
  cudaGraphAddDependencies(child, &second, &third, nullptr, 1);

  cudaEvent_t before = new_event(), after = new_event(), awaited, recorded;
  cudaGraphNode_t copy, middle, empty, wait, record;
  cudaGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, result, number, 4, cudaMemcpyDeviceToHost);
  cudaGraphAddChildGraphNode(&middle, graph, nullptr, 0, child);
  cudaGraphNode_t first = add_append(graph, number, 1);
  cudaGraphAddEmptyNode(&empty, graph, &first, 1);
  cudaGraphAddEventWaitNode(&wait, graph, nullptr, 0, before);
  cudaGraphAddEventRecordNode(&record, graph, &copy, 1, after);
  cudaGraphNode_t from[] = {wait, empty, middle}, to[] = {first, middle, copy};
  cudaGraphAddDependencies(graph, from, to, nullptr, 3);

  cudaMemset(number, 0, 4);
  cudaEventRecord(before);
  print_edges(graph);
  replay(graph);
  printf("give %d\n", *result);
  cudaGraphChildGraphNodeGetGraph(middle, &held_child);
  print_edges(held_child);
  cudaGraphEventWaitNodeGetEvent(wait, &awaited);
  cudaGraphEventRecordNodeGetEvent(record, &recorded);
  puts(awaited == before && recorded == after ? "and both events" : "and other events");
}

static void update(int *number, int *result) {
  cudaGraph_t graphs[2];
  for (int index = 0; index < 2; index++) {
    cudaGraphCreate(&graphs[index], 0);
    add_append(graphs[index], number, 4 + index);
  }
  cudaGraphExec_t executable;
  cudaGraphExecUpdateResultInfo outcome;
  cudaMemset(number, 0, 4);
  cudaGraphInstantiate(&executable, graphs[0]);
  cudaGraphLaunch(executable, 0);
  cudaGraphExecUpdate(executable, graphs[1], &outcome);
  cudaGraphLaunch(executable, 0);
  cudaMemcpy(result, number, 4, cudaMemcpyDeviceToHost);
  add_append(graphs[1], number, 6);
  printf("%d %s\n", *result, cudaGetErrorName(cudaGraphExecUpdate(executable, graphs[1], &outcome)));
}

int main() {
  int *numbers, *results;
  cudaMalloc(&numbers, 8);
  cudaMallocHost(&results, 8);
  fork_and_join(numbers, results);
  explicit_nodes(numbers, results);
  update(numbers, results);
}
