#include <algorithm>
#include <chrono>

#include "hooks/cpu_peak.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace apex_hooks {
namespace {

// A burst takes about 50 us, far less than a time slice, so most run undisturbed however crowded the core is.
constexpr int kBursts = 80;
constexpr int kRounds = 32'768;

/// Runs one burst of multiply-adds in registers, and returns its FLOPs. The independent chains must outnumber the
/// core's units times their latency, and fit in its registers.
template <class Real, int VectorBytes, int Chains>
[[gnu::always_inline]] inline double multiply_add() {
  using Vector [[gnu::vector_size(VectorBytes)]] = Real;
  constexpr int kLanes = VectorBytes / sizeof(Real);
  volatile Real opaque = 0.5;
  const Vector half = Vector{} + opaque;
  Vector chains[Chains];
  for (Vector& chain : chains) chain = Vector{} + opaque;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 32
    for (Vector& chain : chains) chain = chain * half + half;
  }
  for (const Vector& chain : chains) {
    for (int lane = 0; lane < kLanes; ++lane) opaque = chain[lane];
  }
  return 2.0 * kLanes * Chains * kRounds;
}

/// How many multiply-adds of each type the core does in the time of one in fp32. It is 1 without instructions for the
/// type, as LibTorch then computes in fp32.
struct Speedups {
  double bf16 = 1;
  double fp16 = 1;
  double int8 = 2;  // any vector unit multiplies 16-bit integers
};

#ifdef __x86_64__

template <class Real>
[[gnu::target("avx512f")]] double burst_avx512() {
  return multiply_add<Real, 64, 16>();
}

template <class Real>
[[gnu::target("avx,fma")]] double burst_fma() {
  return multiply_add<Real, 32, 14>();
}

template <class Real>
[[gnu::target("avx")]] double burst_avx() {
  return multiply_add<Real, 32, 14>();
}

template <class Real>
double burst() {
  if (__builtin_cpu_supports("avx512f")) return burst_avx512<Real>();
  if (__builtin_cpu_supports("fma")) return burst_fma<Real>();
  return __builtin_cpu_supports("avx") ? burst_avx<Real>() : multiply_add<Real, 16, 14>();
}

// A dot-product instruction does 2 bf16 or 4 int8 products in each fp32 lane. AMX does 512 16-bit or 1,024 int8
// products a cycle, on cores that do 32 in fp32. Running AMX would need a permission that changes the process.
Speedups speedups() {
  struct {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  } first, second;
  __get_cpuid_count(7, 0, &first.eax, &first.ebx, &first.ecx, &first.edx);
  __get_cpuid_count(7, 1, &second.eax, &second.ebx, &second.ecx, &second.edx);
  constexpr unsigned kAmxBf16 = 1U << 22, kAmxInt8 = 1U << 25, kAmxFp16 = 1U << 21;  // not in every <cpuid.h>
  Speedups speedups;
  if (second.eax & bit_AVX512BF16) speedups.bf16 = 2;
  if (first.edx & bit_AVX512FP16) speedups.fp16 = 2;
  if ((first.ecx & bit_AVX512VNNI) || (second.eax & bit_AVXVNNI)) speedups.int8 = 4;
  if (first.edx & kAmxBf16) speedups.bf16 = 16;
  if (second.eax & kAmxFp16) speedups.fp16 = 16;
  if (first.edx & kAmxInt8) speedups.int8 = 32;
  return speedups;
}

#else

template <class Real>
double burst() {
  return multiply_add<Real, 16, 24>();
}

// Against the 4 products of an fp32 FMLA: 8 for fp16, 16 for BFMMLA and SDOT, 32 for SMMLA.
Speedups speedups() {
  Speedups speedups;
#if defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDHP) speedups.fp16 = 2;
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) speedups.int8 = 4;
  if (getauxval(AT_HWCAP2) & HWCAP2_BF16) speedups.bf16 = 4;
  if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) speedups.int8 = 8;
#endif
  return speedups;
}

#endif

template <class Real>
double flops_per_second() {
  const auto start = std::chrono::steady_clock::now();
  const double flops = burst<Real>();
  return flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Peaks measure_core_peaks() {
  double fp32 = 0;
  double fp64 = 0;
  for (int i = 0; i < kBursts; ++i) {
    fp32 = std::max(fp32, flops_per_second<float>());
    fp64 = std::max(fp64, flops_per_second<double>());
  }
  const Speedups faster = speedups();
  Peaks peaks{};
  peaks[Arithmetic::fp64] = fp64;
  peaks[Arithmetic::fp32] = fp32;
  peaks[Arithmetic::bf16] = fp32 * faster.bf16;
  peaks[Arithmetic::fp16] = fp32 * faster.fp16;
  peaks[Arithmetic::int8] = fp32 * faster.int8;
  return peaks;
}

}  // namespace apex_hooks
