#include "graph/ceilings.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <random>

#include "graph/engine.hpp"

namespace sickle {
namespace {

// The best mean of a few batches, each long enough to hide the wait at its end.
double seconds_for(Device& device, const std::function<void()>& enqueue) {
  const auto time_batch = [&](int runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) enqueue();
    device.synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  };
  constexpr double batch_seconds = 0.02;
  time_batch(1);  // compiles the kernels
  double best = time_batch(1);
  const int runs = std::clamp(static_cast<int>(batch_seconds / best), 1, 100);
  for (int batch = 0; batch < 3; ++batch) best = std::min(best, time_batch(runs));
  return best;
}

Tensor matrix(Type type, int64_t width, int64_t height, std::byte* data) {
  return reshaped({.data = data, .block_bytes = type == Type::f16 ? 2 : 4, .type = type}, {width, height, 1, 1});
}

class Workbench {
 public:
  explicit Workbench(Device& device)
      : device_(device),
        engine_(device, Codebooks{}),
        bytes_(size_for(device)),
        memory_(allocate_or_throw(device, bytes_ + output_bytes())) {
    engine_.leave_out_of_profile();
    // Constant data would draw less power, and so run at a higher clock. These are ordinary numbers as F16 and as F32.
    std::vector<uint16_t> halves(std::min<size_t>(bytes_, 4 << 20) / 2);
    std::mt19937 random(1);
    for (uint16_t& half : halves) half = (random() & 0x8fff) | 0x3000;
    device.write(memory_.get(), halves.data(), 2 * halves.size());
    for (size_t done = 2 * halves.size(); done < bytes_; done *= 2)
      device.copy(memory_.get() + done, memory_.get(), done);
  }

  // The mat-vec grows to the whole memory, unless it is so slow that no cache can be helping it.
  double bytes_per_second() {
    constexpr int64_t depth = 4096;
    const auto copy = [&] { device_.copy(memory_.get() + bytes_ / 2, memory_.get(), bytes_ / 2); };
    for (size_t bytes = bytes_ / 64;; bytes *= 4) {
      const double seconds = product_seconds(depth, bytes / 2 / depth, 1);
      if (bytes == bytes_ || seconds > 0.1) return std::max(bytes / seconds, bytes_ / seconds_for(device_, copy));
    }
  }

  // The product grows until it fills the memory, or the next one would keep a slow device for seconds.
  double operations_per_second() {
    double best = 0, seconds = 0;
    for (int64_t size = 512; size <= 8192 && sizeof(float) * size * size <= output_bytes() && seconds < 0.02;
         size *= 2) {
      seconds = product_seconds(size, 2 * size, size / 2);
      best = std::max(best, 2.0 * size * size * size / seconds);
    }
    return best;
  }

 private:
  // Far more than the caches hold.
  static size_t size_for(const Device& device) {
    const size_t wanted = size_t{device.info().caps.is_cpu ? 512u : 2048u} << 20;
    return std::bit_floor(
        std::max<size_t>(std::min({wanted, device.memory().free / 2, device.info().max_allocation / 2}), 4 << 20));
  }

  [[nodiscard]] size_t output_bytes() const { return bytes_ / 4; }

  double product_seconds(int64_t depth, int64_t rows, int64_t tokens) {
    GraphNode node;
    node.op = Op::mul_mat;
    node.inputs[0] = matrix(Type::f16, depth, rows, memory_.get());
    node.inputs[1] = matrix(Type::f32, depth, tokens, memory_.get() + bytes_ / 2);
    node.output = matrix(Type::f32, rows, tokens, memory_.get() + bytes_);
    const auto program = Engine::compile({node});
    return seconds_for(device_, [&] { engine_.run(*program); });
  }

  Device& device_;
  Engine engine_;
  size_t bytes_;  // of inputs, which the output follows
  std::shared_ptr<std::byte> memory_;
};

}  // namespace

Ceilings measure_ceilings(Device& device) {
  Workbench workbench(device);
  return {workbench.bytes_per_second() / 1e9, workbench.operations_per_second() / 1e12};
}

}  // namespace sickle
