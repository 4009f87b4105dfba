// The hooks of every mode that an optimised build links as bitcode and inlines.
#include "../check/fast.cu"
#include "../profile/costing.cu"
#include "../profile/runs.cu"
#include "../trace/fast.cu"
