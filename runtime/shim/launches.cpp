// The driver's functions that launch a kernel.
#include "interpose.h"

using namespace cudainstr;

// The lock is held across the call, so that the collector hears of launches in the order of their grid numbers.
template <class Make> static CUresult record_launch(const LaunchShape &shape, CUstream stream, Make call) {
  Session &session = Session::get();
  std::unique_lock lock(session.mutex);
  if (!session.collector.is_listening()) {
    lock.unlock();
    return call();
  }
  Context &context = session.attach();
  if (is_capturing(stream)) return call();
  session.before_launch(context);
  std::vector<Stop *> stops = session.stops_in_next(context, 1);
  for (Stop *stop : stops) {
    stop->first_grid = session.next_grid(context);
    stop->last_grid = kFirstReplayKey - 1;
  }
  CUresult status = call();
  if (status == CUDA_SUCCESS) session.after_launch(context, shape, stream_identity(stream));
  for (Stop *stop : stops) stop->last_grid = session.next_grid(context);
  return status;
}

template <class Make> static CUresult launch(LaunchShape shape, CUstream stream, Make call) {
  return explain_launch(record_launch(shape, stream, call), &shape);
}

static LaunchShape shape_of(CUfunction kernel, const CUlaunchConfig &config) {
  return {kernel,
          {config.gridDimX, config.gridDimY, config.gridDimZ},
          {config.blockDimX, config.blockDimY, config.blockDimZ},
          config.sharedMemBytes};
}

// clang-format off
INTERPOSE_STREAMED(cuLaunchKernel, _ptsz,
                   (CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                    unsigned shared, CUstream stream, void **arguments, void **extra),
                   launch({kernel, {gx, gy, gz}, {bx, by, bz}, shared}, resolve(stream),
                          [&] { return real(kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra); }))
INTERPOSE_STREAMED(cuLaunchCooperativeKernel, _ptsz,
                   (CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                    unsigned shared, CUstream stream, void **arguments),
                   launch({kernel, {gx, gy, gz}, {bx, by, bz}, shared}, resolve(stream),
                          [&] { return real(kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments); }))
INTERPOSE_STREAMED(cuLaunchKernelEx, _ptsz, (const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra),
                   !config ? explain_launch(real(config, kernel, arguments, extra), nullptr)
                           : launch(shape_of(kernel, *config), resolve(config->hStream),
                                    [&] { return real(config, kernel, arguments, extra); }))
// clang-format on
