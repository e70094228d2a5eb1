#pragma once

#include <map>
#include <memory>

#include "ggml/host_device.hpp"

namespace sickle::plugin {

// What one stream of work holds on the devices that it uses, each from its first use on. Failures are thrown.
class Fleet {
 public:
  static constexpr int64_t exchange_bytes = 32 << 20;

  Engine& engine(HostDevice& device) {
    auto& engine = posts_[&device].engine;
    if (!engine) engine = device.engine();
    return *engine;
  }

  // Training builds the same graph in new memory for every step, and should still get a replay.
  std::shared_ptr<Program> compile(HostDevice& device, Graph graph) {
    std::weak_ptr<Program>& latest = posts_[&device].latest_program;
    auto program = Engine::compile(std::move(graph), latest.lock());
    latest = program;
    return program;
  }

  // For values on their way from or to another device. It never moves, so programs can be tied to it.
  std::byte* exchange(HostDevice& device) {
    auto& exchange = posts_[&device].exchange;
    if (!exchange) exchange = device.allocate(exchange_bytes);
    return exchange.get();
  }

 private:
  struct Post {
    std::shared_ptr<Engine> engine;
    std::shared_ptr<std::byte> exchange;
    std::weak_ptr<Program> latest_program;
  };

  std::map<HostDevice*, Post> posts_;
};

// Columns of `height` elements without gaps.
inline Tensor dense_matrix(Tensor like, std::byte* data, int64_t height, int64_t columns) {
  like.data = data;
  return reshaped(like, {height, columns, 1, 1});
}

}  // namespace sickle::plugin
