// Applies each operation to every triple of 24 awkward values, and prints a hash of the results' bits.
// With an argument it prints the results themselves.
//! O2 only
#include "../counted/common.h"
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using u64 = unsigned long long;
using i64 = long long;
using u32 = unsigned;
constexpr int kValues = 24, kTriples = kValues * kValues * kValues;

__constant__ u64 integers[kValues] = {0, 1, 2, 3, 7, 8, 31, 32, 33, 63, 64, 255, 0x8000, 0x1000001, 0x7fffffff, 0x80000000, 0x807f01fe,
    0xffffffff, 0x123456789abcdef1, 0x7fffffffffffffff, 0x8000000000000000, 0xfedcba9876543210, ~0ull - 6, ~0ull};
__constant__ u32 singles[kValues] = {0, 0x80000000, 1, 0x807fffff, 0x00800000, 0x3f800000, 0xbf800000, 0x3f000000, 0x3fc00000, 0xc0200000, 0x3dcccccd,
    0x40490fdb, 0x33800001, 0x4b7fffff, 0x477ff000, 0x4f000000, 0xcf000001, 0x5f800000, 0x7f7fffff, 0xff7fffff, 0x7f800000, 0xff800000, 0x7fc00000, 0x3f808000};
__constant__ double doubles[kValues] = {0.0, -0.0, 5e-324, -2e-308, 1, -1, 0.5, 1.5, -2.5, 0.1, 3.141592653589793, 1e-17, 1e-40, 16777217.0, 65520.0,
    2147483648.5, -2147483649.0, 9.3e18, 1.9e19, 1e39, 1.7e308, -1.7e308, __builtin_inf(), __builtin_nan("")};
__constant__ unsigned short shorts[kValues] = {0, 0x8000, 1, 0x83ff, 0x0400, 0x0080, 0x3c00, 0xbc00, 0x3800, 0x3e00, 0x3f80, 0xbfc0, 0x2e66, 0x4248, 0x3c01,
    0x6400, 0x7bff, 0xfbff, 0x7c00, 0xfc00, 0x7e00, 0x7f7f, 0x7f80, 0x7fc0};

template <class To, class From> __device__ To as(From from) {
  To to = {};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <class T> __device__ T value(int i) { return integers[i]; }
template <> __device__ float value(int i) { return as<float>(singles[i]); }
template <> __device__ double value(int i) { return doubles[i]; }
template <> __device__ half value(int i) { return __ushort_as_half(shorts[i]); }
template <> __device__ nv_bfloat16 value(int i) { return __ushort_as_bfloat16(shorts[i]); }
template <> __device__ half2 value(int i) { return {value<half>(i), value<half>((i + 5) % kValues)}; }
template <> __device__ nv_bfloat162 value(int i) { return {value<nv_bfloat16>(i), value<nv_bfloat16>((i + 5) % kValues)}; }

// Which NaN a double-precision operation gives is not specified.
template <class T> __device__ u64 bits(T result) { return as<u64>(result); }
__device__ u64 bits(double result) { return result != result ? ~0ull : as<u64>(result); }

template <class T, class Function> __global__ void apply(u64 *out, Function function) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = bits(function(value<T>(i % kValues), value<T>(i / kValues % kValues), value<T>(i / kValues / kValues)));
}

static bool verbose;
static u64 *results;

template <class T, class Function> void check(const char *name, int operands, Function function) {
  int count = operands == 1 ? kValues : operands == 2 ? kValues * kValues : kTriples;
  apply<T><<<count / kValues, kValues>>>(results, function);
  show(name, results, count);
  for (int i = 0; verbose && i < count; i++) printf("  %s %d %d %d: %llx\n", name, i % kValues, i / kValues % kValues, i / kValues / kValues, results[i]);
}

#define CHECK(operands, T, ...) check<T>(#T " " #__VA_ARGS__, operands, [] __device__(T a, T b, T c) { return __VA_ARGS__; });
#define ROUNDED(operands, T, name, ...) CHECK(operands, T, name##_rn(__VA_ARGS__)) CHECK(operands, T, name##_rz(__VA_ARGS__)) \
  CHECK(operands, T, name##_ru(__VA_ARGS__)) CHECK(operands, T, name##_rd(__VA_ARGS__))
#define PTX(text) ({ u32 r; asm(text : "=r"(r) : "r"(as<u32>(a)), "r"(as<u32>(b)), "r"(as<u32>(c))); r; })
#define INTEGER(T) CHECK(3, T, T(a * b + c)) CHECK(2, T, b == 0 || b == T(-1) ? 0 : a / b + a % b * 3) CHECK(2, T, T(a >> (b & 15) ^ a << (b & 7))) \
  CHECK(2, T, (a < b) + 2 * (a >= b) + T(a < b ? a : b))
#define COMPARE(T) CHECK(2, T, (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b) + 16 * !(a > b))
#define SHORT_FLOAT(T, T2) CHECK(2, T, __hadd(a, b)) CHECK(2, T, __hmul(a, b)) CHECK(3, T, __hfma(a, b, c)) CHECK(3, T, __hfma_relu(a, b, c)) \
  CHECK(2, T, __hmax(a, b)) CHECK(2, T, __hmin_nan(a, b)) CHECK(2, T, __hlt(a, b) + 2 * __hgeu(a, b)) CHECK(1, T, __habs(__hneg(a))) \
  CHECK(3, T2, __hfma2(a, b, c)) CHECK(2, T2, __hsub2_sat(a, b)) CHECK(2, T2, __hle2(a, b))

__global__ void approximate(float *out, float x) {
  float all[] = {expf(x), __expf(x), logf(x), sinf(x), __cosf(x), tanhf(x), powf(x, 1.7f), rsqrtf(x), __fdividef(3, x), erff(x), atan2f(x, 2),
                 float(exp(double(x))), float(log(double(x))), float(sin(1e9 * x)), float(pow(x, 2.3)), float(hexp(half(x)))};
  for (int i = 0; i < 16; i++) out[i] = all[i];
}

int main(int argc, char **) {
  verbose = argc > 1;
  require(cudaMallocHost(&results, kTriples * sizeof(u64)));
  INTEGER(short) INTEGER(int) INTEGER(u32) INTEGER(i64) INTEGER(u64)
  CHECK(2, int, __mulhi(a, b)) CHECK(2, u32, __umulhi(a, b)) CHECK(2, i64, __mul64hi(a, b)) CHECK(2, u64, __umul64hi(a, b))
  CHECK(2, int, __mul24(a, b)) CHECK(2, u32, __umul24(a, b)) CHECK(3, int, __sad(a, b, c)) CHECK(2, int, i64(a) * b) CHECK(1, int, abs(a | 1))
  CHECK(1, u64, __popcll(a) + 100 * __clzll(a) + 10000 * __ffsll(a)) CHECK(1, u32, __brev(a) + __clz(a)) CHECK(3, u32, __byte_perm(a, b, c))
  CHECK(3, u32, __funnelshift_l(a, b, c) + 3 * __funnelshift_rc(a, b, c)) CHECK(3, int, __dp4a(a, b, c)) CHECK(3, u32, __dp2a_hi(a, b, c))
  CHECK(3, u64, u64(((unsigned __int128)a * b + c) >> 60)) CHECK(3, u32, __fns(a, b & 31, int(c % 7) - 3))
  CHECK(2, u32, __vadd4(a, b) ^ __vsubss2(a, b)) CHECK(2, u32, __vsadu4(a, b) + __vmaxs2(a, b)) CHECK(2, u32, __vcmpgtu4(a, b) + __vavgs4(a, b))
  CHECK(3, u32, PTX("bfe.s32 %0, %1, %2, %3;")) CHECK(3, u32, PTX("bfe.u32 %0, %1, %2, %3;")) CHECK(3, u32, PTX("bfi.b32 %0, %1, 0x5555, %2, %3;"))
  CHECK(3, u32, PTX("lop3.b32 %0, %1, %2, %3, 0xb8;")) CHECK(3, u32, PTX("prmt.b32 %0, %1, %2, %3;")) CHECK(1, u32, PTX("bfind.s32 %0, %1;"))
  CHECK(2, u32, PTX("shr.s32 %0, %1, %2;")) CHECK(2, u32, PTX("shl.b32 %0, %1, %2;")) CHECK(2, u32, PTX("add.sat.s32 %0, %1, %2;"))
  CHECK(2, u32, PTX("div.s32 %0, %1, %2;")) CHECK(2, u32, PTX("rem.u32 %0, %1, %2;")) CHECK(1, u32, PTX("cvt.sat.s8.s32 %0, %1;"))
  CHECK(3, u32, PTX("{ .reg .u32 t; sub.cc.u32 t, %1, %2; subc.u32 %0, %3, t; }")) CHECK(2, u32, PTX("bmsk.clamp.b32 %0, %1, %2;"))

  ROUNDED(2, float, __fadd, a, b) ROUNDED(2, float, __fmul, a, b) ROUNDED(2, float, __fdiv, a, b) ROUNDED(3, float, __fmaf, a, b, c)
  ROUNDED(1, float, __fsqrt, a) ROUNDED(1, float, __frcp, a) ROUNDED(2, double, __dadd, a, b) ROUNDED(2, double, __dmul, a, b)
  ROUNDED(2, double, __ddiv, a, b) ROUNDED(3, double, __fma, a, b, c) ROUNDED(1, double, __dsqrt, a) ROUNDED(1, double, __drcp, a)
  COMPARE(float) COMPARE(double) CHECK(2, float, fminf(a, b)) CHECK(2, double, fmax(a, b)) CHECK(2, float, copysignf(a, b)) CHECK(1, float, __saturatef(a))
  CHECK(1, float, floorf(a) + 3 * ceilf(a)) CHECK(1, double, rint(a) + 3 * trunc(a)) CHECK(1, float, roundf(a)) CHECK(2, double, fmod(a, b))
  CHECK(2, float, PTX("add.ftz.f32 %0, %1, %2;")) CHECK(2, float, PTX("mul.ftz.sat.f32 %0, %1, %2;")) CHECK(2, float, PTX("max.NaN.f32 %0, %1, %2;"))

  ROUNDED(1, float, __float2int, a) ROUNDED(1, float, __float2uint, a) ROUNDED(1, float, __float2ll, a) ROUNDED(1, float, __float2ull, a)
  ROUNDED(1, double, __double2int, a) ROUNDED(1, double, __double2uint, a) ROUNDED(1, double, __double2ll, a) ROUNDED(1, double, __double2float, a)
  ROUNDED(1, int, __int2float, a) ROUNDED(1, u64, __ull2float, a) ROUNDED(1, i64, __ll2double, a) ROUNDED(1, float, __float2half, a)
  ROUNDED(1, float, __float2bfloat16, a) ROUNDED(1, half, __half2int, a) ROUNDED(1, int, __int2half, a) CHECK(1, float, double(a))
  CHECK(1, double, __double2half(a)) CHECK(2, float, __floats2half2_rn(a, b)) CHECK(1, half, __half2float(a)) CHECK(1, nv_bfloat16, __bfloat162float(a))
  SHORT_FLOAT(half, half2) SHORT_FLOAT(nv_bfloat16, nv_bfloat162)

  // These rest on approximate instructions, so only their first digits are the same everywhere.
  approximate<<<1, 1>>>((float *)results, 1.3f);
  require(cudaDeviceSynchronize());
  for (int i = 0; i < 16; i++) printf("%.4g\n", ((float *)results)[i]);
}
