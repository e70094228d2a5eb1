// The table of entry points through which the Unified Runtime loader calls the adapter.
#pragma once

#include <ur_api.h>

#include <array>
#include <cstddef>
#include <type_traits>

#include "cuda_adapter/error.hpp"

namespace sickle::cuda_adapter {

enum class Entry : size_t {
#define _UR_API(name) name,
#include <ur_api_funcs.def>
#undef _UR_API
  end
};

// DPC++ does not ship the table's header. The table is flat and in the order of ur_api_funcs.def, but for one entry
// that the list leaves out.
constexpr size_t slot(Entry entry) {
  return static_cast<size_t>(entry) + (entry >= Entry::urEnqueueNativeCommandExp ? 1 : 0);
}

using DispatchTable = std::array<void*, slot(Entry::end)>;

const DispatchTable& dispatch_table();

// Each file that implements entry points adds its own.
void add_platform_entries(DispatchTable& table);
void add_device_entries(DispatchTable& table);
void add_context_entries(DispatchTable& table);
void add_kernel_entries(DispatchTable& table);
void add_event_entries(DispatchTable& table);
void add_queue_entries(DispatchTable& table);
void add_command_buffer_entries(DispatchTable& table);

// Keeps the message for urAdapterGetLastError, and gives the result code that makes the run-time ask for it.
ur_result_t report_error(const char* message, CUresult cause) noexcept;

// Makes an entry point of a function that may throw, and returns a result code or nothing.
template <class Signature, auto function>
struct EntryPoint;

template <class... Args, auto function>
struct EntryPoint<ur_result_t(Args...), function> {
  static ur_result_t call(Args... args) noexcept {
    try {
      if constexpr (std::is_void_v<decltype(function(args...))>) {
        function(args...);
        return UR_RESULT_SUCCESS;
      } else {
        return function(args...);
      }
    } catch (const Error& error) {
      return report_error(error.what(), error.cause);
    } catch (const std::exception& error) {
      return report_error(error.what(), CUDA_SUCCESS);
    }
  }
};

#define SICKLE_IMPLEMENT(table, name, function) \
  ((table)[slot(Entry::name)] = reinterpret_cast<void*>(&EntryPoint<decltype(::name), function>::call))

// Implements an entry point that asks for something which is already so.
constexpr auto nothing_to_do = [](auto...) {};

}  // namespace sickle::cuda_adapter
