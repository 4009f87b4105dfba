// The stand-in runtime as one translation unit, which compiles faster than its parts.
#include "copies.cpp"
#include "devices.cpp"
#include "entry_points.cpp"
#include "graphs.cpp"
#include "kernels.cpp"
#include "memory.cpp"
#include "streams.cpp"
