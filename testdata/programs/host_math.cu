// What host code can call under nvcc without a header or `std::`. It prints the size and value of each result.
#include <cstdio>

#define SHOW(...) printf("%s: %zu bytes, %.6g\n", #__VA_ARGS__, sizeof(__VA_ARGS__), double(__VA_ARGS__));
#define BOTH(name) SHOW(name(single)) SHOW(name(twice))
#define ALL(name) BOTH(name) SHOW(name##f(single))

int main() {
  float single = 0.3f, sine, cosine;
  double twice = 0.3;
  BOTH(isfinite) BOTH(isnan) BOTH(isinf) BOTH(isnormal) BOTH(signbit) BOTH(fpclassify) BOTH(abs)
  ALL(sqrt) ALL(fabs) ALL(exp2) ALL(exp10) ALL(log2) ALL(round) ALL(lgamma) ALL(j0) ALL(j1) ALL(y0) ALL(y1)
  ALL(rsqrt) ALL(rcbrt) ALL(sinpi) ALL(cospi) ALL(erfinv) ALL(erfcinv) ALL(erfcx) ALL(normcdf) ALL(normcdfinv)
  SHOW(jn(2, single)) SHOW(yn(2, single)) SHOW(pow(single, 2)) SHOW(pow(single, single))
  SHOW(copysign(single, -twice)) SHOW(fmax(single, 1.f)) SHOW(isgreater(single, twice)) SHOW(isunordered(single, single))
  SHOW((sincos(single, &sine, &cosine), sine)) SHOW((sincospi(single, &sine, &cosine), cosine))
  SHOW(umin(1u, 2u)) SHOW(umax(1u, 2u)) SHOW(llmin(-1, 2)) SHOW(llmax(-1, 2)) SHOW(ullmin(1, 2)) SHOW(ullmax(1, 2))
  SHOW(clock() * 0) SHOW(time(nullptr) * 0) SHOW(strlen("abc")) SHOW(isdigit('a')) SHOW(INT_MAX) SHOW(M_PI)
}
