// The driver's linker. The shim gives the collector its inputs, so the result only has to stand for those.
#include "device.h"

#include <fstream>
#include <sstream>

struct CUlinkState_st {
  std::string inputs, result;
};

CUresult cuLinkCreate(unsigned count, CUjit_option *options, void **values, CUlinkState *link) {
  if (!link) return CUDA_ERROR_INVALID_VALUE;
  for (unsigned index = 0; index < count; index++)
    if (options[index] == CU_JIT_INFO_LOG_BUFFER || options[index] == CU_JIT_ERROR_LOG_BUFFER)
      *(char *)values[index] = 0;
  *link = new CUlinkState_st;
  return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState link, CUjitInputType, void *data, size_t bytes, const char *, unsigned,
                       CUjit_option *, void **) {
  if (!link || !data) return CUDA_ERROR_INVALID_VALUE;
  link->inputs.append((const char *)data, bytes);
  return CUDA_SUCCESS;
}

CUresult cuLinkAddFile(CUlinkState link, CUjitInputType, const char *path, unsigned, CUjit_option *,
                       void **) {
  if (!link || !path) return CUDA_ERROR_INVALID_VALUE;
  std::ifstream file(path);
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  std::ostringstream content;
  content << file.rdbuf();
  link->inputs += content.str();
  return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState link, void **cubin, size_t *bytes) {
  if (!link) return CUDA_ERROR_INVALID_VALUE;
  link->result = "linked by the CPU device: " + std::to_string(std::hash<std::string>()(link->inputs));
  if (cubin) *cubin = link->result.data();
  if (bytes) *bytes = link->result.size() + 1;
  return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState link) {
  delete link;
  return CUDA_SUCCESS;
}
