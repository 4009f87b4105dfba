// The driver's functions that end a context.
#include "interpose.h"

#include <sys/mman.h>

using namespace cudainstr;

// Null if it is not active.
static CUcontext primary_context(CUdevice device) {
  unsigned flags = 0;
  int is_active = 0;
  CUcontext context = nullptr;
  REAL(cuDevicePrimaryCtxGetState)(device, &flags, &is_active);
  if (is_active && REAL(cuDevicePrimaryCtxRetain)(&context, device) == CUDA_SUCCESS)
    REAL(cuDevicePrimaryCtxRelease)(device);
  return context;
}

template <class End> static CUresult end_context(CUcontext handle, End end) {
  if (!handle) return end();
  Session &session = Session::get();
  std::lock_guard lock(session.mutex);
  Context context = session.detach(handle);
  CUresult status = end();
  if (status == CUDA_SUCCESS && context.control) munmap(context.control, context.shared_bytes);
  return status;
}

// How often each device's primary context is retained, which the driver does not tell. It needs the session's lock.
static int &holders_of(CUdevice device) {
  static auto *holders = new std::map<CUdevice, int>;
  return (*holders)[device];
}

static CUresult retained(CUresult status, CUdevice device) {
  std::lock_guard lock(Session::get().mutex);
  if (status == CUDA_SUCCESS) holders_of(device)++;
  return status;
}

template <class Release> static CUresult release_primary(CUdevice device, Release release) {
  std::lock_guard lock(Session::get().mutex);
  int &holders = holders_of(device);
  bool is_last = holders == 1;
  if (holders > 0) holders--;
  return is_last ? end_context(primary_context(device), release) : release();
}

// Runtimes ask for the first versions of these two, whose names cuda.h hides.
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset

// clang-format off
INTERPOSE(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device), retained(real(context, device), device))
INTERPOSE_PROBE(cuDevicePrimaryCtxRelease, (CUdevice device), release_primary(device, [&] { return real(device); }))
INTERPOSE_PROBE(cuDevicePrimaryCtxRelease_v2, (CUdevice device), release_primary(device, [&] { return real(device); }))
INTERPOSE(cuDevicePrimaryCtxReset, (CUdevice device), end_context(primary_context(device), [&] { return real(device); }))
INTERPOSE(cuDevicePrimaryCtxReset_v2, (CUdevice device), end_context(primary_context(device), [&] { return real(device); }))
INTERPOSE(cuCtxDestroy_v2, (CUcontext context), end_context(context, [&] { return real(context); }))
// clang-format on
