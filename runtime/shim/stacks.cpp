// Gives recursive kernels room for their hooks.
//
// The driver sizes most kernels' stacks itself. A recursive one gets the context's limit, which the program chose for
// frames without hooks. The shim raises that limit, and the program goes on seeing its own.
#include "interpose.h"

using namespace cudainstr;

// Hooks make a frame several times larger. The limit is reserved for every resident thread, so the extra is capped.
constexpr size_t kStackGrowth = 8, kMostExtraStack = 32 << 10, kLeastExtraStack = 1 << 10;

void cudainstr::enlarge_stacks(Context &context) {
  if (!context.programs_stack_bytes) REAL(cuCtxGetLimit)(&context.programs_stack_bytes, CU_LIMIT_STACK_SIZE);
  size_t own = context.programs_stack_bytes;
  size_t extra = std::min(std::max(own, kLeastExtraStack) * (kStackGrowth - 1), kMostExtraStack);
  for (; extra >= kLeastExtraStack; extra /= 2)
    if (REAL(cuCtxSetLimit)(CU_LIMIT_STACK_SIZE, own + extra) == CUDA_SUCCESS) return;
}

// Runs `use` on the current context, if the call was about a limit that the shim has raised there.
template <class Use> static CUresult if_enlarged(CUresult status, CUlimit limit, Use use) {
  if (status != CUDA_SUCCESS || limit != CU_LIMIT_STACK_SIZE) return status;
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  if (Context *context = session.attached_context(); context && context->programs_stack_bytes) use(*context);
  return status;
}

static void enlarge_stacks_anew(Context &context) {
  context.programs_stack_bytes = 0;
  enlarge_stacks(context);
}

// clang-format off
INTERPOSE(cuCtxSetLimit, (CUlimit limit, size_t value), if_enlarged(real(limit, value), limit, enlarge_stacks_anew))
INTERPOSE_PROBE(cuCtxGetLimit, (size_t *value, CUlimit limit),
                if_enlarged(real(value, limit), limit, [&](Context &context) { *value = context.programs_stack_bytes; }))
// clang-format on
