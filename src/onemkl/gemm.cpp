// The module that puts oneMKL behind the Gemm interface. The core runs without it.
#include "device/gemm.hpp"

#include <oneapi/mkl/blas.hpp>

#include "device/caps.hpp"
#include "device/queue.hpp"

namespace sickle {
namespace {

template <class T>
void enqueue_as(Queue& queue, const GemmProblem& problem) {
  namespace mkl = oneapi::mkl;
  const auto& [is_bfloat, depth, weights, input, output, output_pitch] = problem;
  // The mode is named, or MKL_BLAS_COMPUTE_MODE could round float32 operands.
  mkl::blas::column_major::gemm(queue, mkl::transpose::trans, mkl::transpose::nontrans, weights.count, input.count,
                                depth, 1.F, reinterpret_cast<const T*>(weights.data), weights.pitch,
                                reinterpret_cast<const T*>(input.data), input.pitch, 0.F, output, output_pitch,
                                mkl::blas::compute_mode::standard);
}

void enqueue(Queue& queue, const GemmProblem& problem) {
  if (problem.is_bfloat)
    enqueue_as<oneapi::mkl::bfloat16>(queue, problem);
  else
    enqueue_as<float>(queue, problem);
}

}  // namespace

extern "C" SICKLE_API const Gemm sickle_gemm{"oneMKL", enqueue};

}  // namespace sickle
