// Loads the adapter over the stand-in driver, and gives tests a pair of cards to run on.
#pragma once

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <stdexcept>
#include <string>
#include <sycl/sycl.hpp>
#include <vector>

#include "kernels.hpp"
#include "stand_in_driver.hpp"

namespace sx = sycl::ext::oneapi::experimental;

inline void* open_library(const char* path) {
  void* const library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (!library) throw std::runtime_error(dlerror());
  return library;
}

// The stand-in is opened rather than linked, so that a test can do without it.
#define DRIVER_FUNCTION(name) DRIVER_SYMBOL(name)
#define DRIVER_SYMBOL(name) reinterpret_cast<decltype(&(name))>(dlsym(open_library(STAND_IN_DRIVER), #name))

inline stand_in::Control& driver() {
  static stand_in::Control* const control = [] {
    stand_in::Control* const control = DRIVER_FUNCTION(stand_in_control)();
    control->emulate = [](void** arguments) -> std::function<void()> {
      const uint32_t local_offset = *static_cast<uint32_t*>(arguments[0]);
      EXPECT_EQ(local_offset, 0);
      return *static_cast<Append*>(arguments[1]);
    };
    return control;
  }();
  return *control;
}

inline std::vector<sycl::device> gpus() { return sycl::device::get_devices(sycl::info::device_type::gpu); }

inline sycl::queue make_queue(const sycl::context& context, const sycl::device& device) {
  return {context, device, sycl::property::queue::in_order{}};
}

inline sycl::queue make_queue(const sycl::device& device) { return make_queue(sycl::context(device), device); }

// Records on a queue of its own, as Sickle does.
template <class Commands>
sx::command_graph<sx::graph_state::executable> record(const sycl::queue& queue, const Commands& commands) {
  sycl::queue recorder = make_queue(queue.get_context(), queue.get_device());
  sx::command_graph graph(queue.get_context(), queue.get_device());
  graph.begin_recording(recorder);
  commands(recorder);
  graph.end_recording();
  return graph.finalize();
}

// Leaves the graph in flight, and destroyed.
template <class Commands>
void run_as_graph(const sycl::queue& queue, const Commands& commands) {
  auto graph = record(queue, commands);
  sx::execute_graph(queue, graph);
}

// What the action throws, or nothing.
template <class Action>
std::string error_of(const Action& action) try {
  action();
  return "";
} catch (const sycl::exception& error) {
  return error.what();
}

// Every such test also checks that it kept the driver's rules and gave back all that it took.
class OnTwoCards : public testing::Test {
 protected:
  void SetUp() override {
    driver();
    open_library(MATCHING_ADAPTER);
    ASSERT_EQ(gpus().size(), 2);
    driver().calls.clear();
    driver().launches.clear();
    driver().misuses.clear();
    driver().live_objects = 0;
  }

  void TearDown() override {
    EXPECT_THAT(driver().misuses, testing::IsEmpty());
    EXPECT_EQ(driver().live_objects, 0);
  }
};
