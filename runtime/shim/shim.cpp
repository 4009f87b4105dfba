// The shim as one translation unit, which compiles in a third of the time of its parts.
#include "checking.cpp"
#include "collector.cpp"
#include "counters.cpp"
#include "failures.cpp"
#include "graphs.cpp"
#include "launches.cpp"
#include "memory.cpp"
#include "session.cpp"
