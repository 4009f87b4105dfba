// Found before CCCL's header of this name, which gives __grid_constant__ to nvcc alone. Without it, some of CUB's
// kernels copy their parameters to local memory.
#include_next <cuda/std/__cccl/execution_space.h>

#if defined(_CCCL_GRID_CONSTANT) && defined(__CUDA_ARCH__)
#undef _CCCL_GRID_CONSTANT
#define _CCCL_GRID_CONSTANT __grid_constant__
#endif
