// The adapter, its one platform, and the search for cards.
#include <cstdlib>
#include <iostream>
#include <vector>

#include "cuda_adapter/device.hpp"
#include "cuda_adapter/query.hpp"

struct ur_adapter_handle_t_ : sickle::cuda_adapter::Handle {};

struct ur_platform_handle_t_ : sickle::cuda_adapter::Handle {
  std::vector<ur_device_handle_t> devices;
};

namespace sickle::cuda_adapter {
namespace {

using Adapter = ur_adapter_handle_t_;
using Platform = ur_platform_handle_t_;

constexpr const char* image_variable = "SICKLE_CUDA_IMAGE";

// Empty where there is no working driver, which is no fault.
std::vector<Card> find_cards() try {
  driver().cuInit(0);
  int count = 0;
  driver().cuDeviceGetCount(&count);
  std::vector<Card> cards(count);
  for (int i = 0; i < count; ++i) driver().cuDeviceGet(&cards[i].id, i);
  return cards;
} catch (const Error&) {
  return {};
}

Architecture architecture_for(Card card) {
  const char* const setting = std::getenv(image_variable);
  const std::string wanted = setting ? setting : "";
  if (const auto architecture = choose_architecture(card.capability(), wanted)) return *architecture;
  throw Error(card.name() + " has compute capability " + card.capability_text() + ", this build has code for " +
              built_architecture_names() +
              (wanted.empty() ? "" : std::string(", and ") + image_variable + " asks for " + wanted));
}

Platform* make_platform() {
  auto* const platform = new Platform;
  if (built_architectures().empty()) return platform;  // and leave the driver alone
  for (const Card card : find_cards()) {
    try {
      platform->devices.push_back(new Device(platform, card, architecture_for(card)));
    } catch (const Error& error) {
      // SYCL has no way to say why a device is missing.
      std::cerr << "sickle: skipping CUDA device " << card.id << ": " << error.what() << '\n';
    }
  }
  return platform;
}

// Neither is ever destroyed: the run-time uses them while the process exits.
Adapter* the_adapter() {
  static Adapter adapter;
  return &adapter;
}

Platform* the_platform() {
  static Platform* const platform = make_platform();
  return platform;
}

void get_adapters(uint32_t capacity, Adapter** list, uint32_t* count) {
  list_handles(std::array{the_adapter()}, capacity, list, count);
}

void get_platforms(Adapter*, uint32_t capacity, Platform** list, uint32_t* count) {
  Platform* const platform = the_platform();
  list_handles({&platform, platform->devices.empty() ? 0u : 1u}, capacity, list, count);
}

void get_devices(Platform* platform, ur_device_type_t type, uint32_t capacity, Device** list, uint32_t* count) {
  const bool wanted = type == UR_DEVICE_TYPE_GPU || type == UR_DEVICE_TYPE_ALL || type == UR_DEVICE_TYPE_DEFAULT;
  list_handles({platform->devices.data(), wanted ? platform->devices.size() : 0}, capacity, list, count);
}

ur_result_t describe_adapter(Adapter&, ur_adapter_info_t key, Answer answer) {
  switch (key) {
    case UR_ADAPTER_INFO_BACKEND: return answer.value<ur_backend_t>(UR_BACKEND_CUDA);
    case UR_ADAPTER_INFO_VERSION: return answer.value<uint32_t>(1);
    default: return Answer::unknown_key;
  }
}

ur_result_t describe_platform(Platform&, ur_platform_info_t key, Answer answer) {
  switch (key) {
    case UR_PLATFORM_INFO_NAME: return answer.text("NVIDIA CUDA");
    case UR_PLATFORM_INFO_VENDOR_NAME: return answer.text("Sickle");
    case UR_PLATFORM_INFO_VERSION: return answer.text("CUDA driver API");
    case UR_PLATFORM_INFO_EXTENSIONS: return answer.text("");
    case UR_PLATFORM_INFO_BACKEND: return answer.value<ur_backend_t>(UR_BACKEND_CUDA);
    case UR_PLATFORM_INFO_ADAPTER: return answer.value<ur_adapter_handle_t>(the_adapter());
    default: return Answer::unknown_key;
  }
}

// Images are compiled ahead of time, so a compiler option translates to nothing.
void translate_option(Platform*, const char*, const char** translation) { *translation = ""; }

}  // namespace

void add_platform_entries(DispatchTable& table) {
  SICKLE_IMPLEMENT(table, urAdapterGet, get_adapters);
  SICKLE_IMPLEMENT(table, urAdapterRetain, nothing_to_do);
  SICKLE_IMPLEMENT(table, urAdapterRelease, nothing_to_do);
  SICKLE_IMPLEMENT(table, urAdapterGetInfo, get_info<describe_adapter>);
  SICKLE_IMPLEMENT(table, urAdapterSetLoggerCallback, nothing_to_do);
  SICKLE_IMPLEMENT(table, urAdapterSetLoggerCallbackLevel, nothing_to_do);
  SICKLE_IMPLEMENT(table, urPlatformGet, get_platforms);
  SICKLE_IMPLEMENT(table, urPlatformGetInfo, get_info<describe_platform>);
  SICKLE_IMPLEMENT(table, urPlatformGetBackendOption, translate_option);
  SICKLE_IMPLEMENT(table, urDeviceGet, get_devices);
}

}  // namespace sickle::cuda_adapter
