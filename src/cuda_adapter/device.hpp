// A card, and the way to make driver calls on it from any thread.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "cuda_adapter/driver.hpp"
#include "cuda_adapter/handle.hpp"
#include "cuda_adapter/image.hpp"

namespace sickle::cuda_adapter {

// What the driver tells about a card without a context.
struct Card {
  int attribute(CUdevice_attribute which) const;
  int capability() const;  // 90 for 9.0
  std::string capability_text() const;
  std::string name() const;
  std::string pci_address() const;
  size_t memory_bytes() const;
  int local_memory_bytes() const { return attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN); }

  CUdevice id;
};

}  // namespace sickle::cuda_adapter

// Devices last as long as the process.
struct ur_device_handle_t_ : sickle::cuda_adapter::Handle {
  ur_device_handle_t_(ur_platform_handle_t platform, sickle::cuda_adapter::Card card,
                      sickle::cuda_adapter::Architecture architecture)
      : platform(platform), card(card), architecture(architecture) {}

  // The card's primary context. It takes device memory and a long time to make, so it is made on first use and kept.
  CUcontext context();

  ur_platform_handle_t_* const platform;
  const sickle::cuda_adapter::Card card;
  const sickle::cuda_adapter::Architecture architecture;  // of the images that it runs

 private:
  std::mutex context_mutex_;
  std::atomic<CUcontext> context_ = nullptr;
};

namespace sickle::cuda_adapter {

using Device = ur_device_handle_t_;

// Makes a device's context current for a scope, and then gives the thread back the one that it had.
class CurrentDevice {
 public:
  explicit CurrentDevice(Device& device) { driver().cuCtxPushCurrent(device.context()); }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() {
    CUcontext popped = nullptr;
    driver().cuCtxPopCurrent.unchecked(&popped);
  }
};

// Gives a driver object back. That fails only after a fault, which every other call reports, or after the driver has
// shut down; and it happens in the host's destructors, which must not throw.
template <class Object, auto Driver::* destroy>
struct Destroy {
  void operator()(Object object) const noexcept try {
    const CurrentDevice current(*device);
    (driver().*destroy)(object);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }

  Device* device;
};

template <class Object, auto Driver::* destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Object>, Destroy<Object, destroy>>;

using Stream = Owned<CUstream, &Driver::cuStreamDestroy>;

// A stream that does not wait for the default stream, which the host may be using.
Stream make_stream(Device& device);

}  // namespace sickle::cuda_adapter
