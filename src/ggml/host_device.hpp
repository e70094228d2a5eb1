#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <string>

#include "device/device.hpp"
#include "device/log.hpp"
#include "ggml/accepted_nodes.hpp"
#include "ggml/lost_bytes.hpp"
#include "ggml/release.hpp"
#include "graph/engine.hpp"

namespace sickle::plugin {

// A device as the host sees it.
class HostDevice : public ggml_backend_device {
 public:
  HostDevice(ggml_backend_reg& registry, Device& core, size_t index);

  static HostDevice& of(ggml_backend_device* device) { return *static_cast<HostDevice*>(device); }
  static HostDevice& of(const ggml_backend_buffer& buffer) { return of(buffer.type->device); }

  // The device whose own memory has the tensor, or null.
  static HostDevice* holder_of(const ggml_tensor& tensor);
  [[nodiscard]] bool holds(const ggml_tensor& tensor) const { return holder_of(tensor) == this; }

  // Throws OutOfMemory.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(size_t bytes) const;

  // The device's backends share one, and its memory goes with the last of them.
  std::shared_ptr<Engine> engine();

  // No exception may reach the host. False if `work` threw, which is logged.
  template <class Work>
  bool attempt(const Work& work) const noexcept {
    try {
      work();
      return true;
    } catch (const std::exception& error) {
      report(error);
      return false;
    }
  }

  // For the calls that have no status to return: the next graph of each of the device's backends fails instead.
  template <class Work>
  void attempt_or_remember(const Work& work) noexcept {
    if (!attempt(work)) ++failures_;
  }

  // The same, for work that replaces these bytes. A host may overlook one failed graph, such as its warm-up, so if they
  // are weights, every graph that reads them fails until they are replaced.
  template <class Work>
  void overwrite(const void* start, size_t bytes, const Work& work) noexcept {
    attempt_or_remember([&] {
      try {
        work();
      } catch (...) {
        lost_.add({start, bytes});
        throw;
      }
      lost_.remove({start, bytes});
    });
  }

  // Throws if the graph reads weights that never arrived.
  void check_weights(ggml_cgraph& graph);

  // Each backend keeps a count of the failures that it has answered for. A new one inherits those that none has.
  [[nodiscard]] uint64_t answered_failures() const { return answered_failures_; }
  [[nodiscard]] bool answer_failures(uint64_t& answered);

  Device& core;
  const std::string name;
  ggml_backend_buffer_type device_memory, pinned_memory;
  AcceptedNodes accepted_nodes;

 private:
  void report(const std::exception& error) const noexcept;

  std::atomic<uint64_t> failures_, answered_failures_;
  LostBytes lost_;
  std::mutex engine_mutex_;
  std::weak_ptr<Engine> engine_;
};

}  // namespace sickle::plugin
