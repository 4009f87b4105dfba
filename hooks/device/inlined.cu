// The hooks of every mode that an optimised build links as bitcode and inlines.
#include "../check/fast.cu"
#include "fast.cu"
#include "profile_fast.cu"
