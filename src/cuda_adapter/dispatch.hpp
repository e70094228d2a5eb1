// The table of entry points through which the Unified Runtime loader calls the adapter.
#pragma once

#include <ur_api.h>

#include <array>
#include <cstddef>

namespace sickle::cuda_adapter {

enum class Entry : size_t {
#define _UR_API(name) name,  // NOLINT(bugprone-reserved-identifier): the list's own name for its callback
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

// Gives the result code for the exception being handled, and keeps its message for urAdapterGetLastError.
ur_result_t report_current_exception() noexcept;

// Gives a function that throws the signature and the manners of an entry point.
template <class Signature, auto function>
struct EntryPoint;

template <class... Args, auto function>
struct EntryPoint<ur_result_t(Args...), function> {
  static ur_result_t call(Args... args) noexcept {
    try {
      function(args...);
      return UR_RESULT_SUCCESS;
    } catch (...) {
      return report_current_exception();
    }
  }
};

#define SICKLE_IMPLEMENT(table, name, function) \
  (table)[slot(Entry::name)] = reinterpret_cast<void*>(&EntryPoint<decltype(::name), function>::call)

// Implements an entry point that asks for something which is already so.
constexpr auto nothing_to_do = [](auto...) {};

}  // namespace sickle::cuda_adapter
