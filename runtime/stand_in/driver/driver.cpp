// The stand-in driver as one translation unit, which compiles faster than its parts.
#include "code.cpp"
#include "contexts.cpp"
#include "copies.cpp"
#include "device.cpp"
#include "graphs.cpp"
#include "kernels.cpp"
#include "memory.cpp"
#include "streams.cpp"
