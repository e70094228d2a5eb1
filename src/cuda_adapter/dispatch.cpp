#include "cuda_adapter/dispatch.hpp"

#include <algorithm>
#include <cstdio>

namespace sickle::cuda_adapter {
namespace {

// Has no destructor, because the run-time still calls the adapter after a thread's objects are destroyed.
struct LastError {
  char message[1024];
  CUresult cause;
};
thread_local LastError last_error;

// The run-time takes this function's result for that of the failed call. Given success, it would drop failed copies
// and fills in silence.
ur_result_t get_last_error(ur_adapter_handle_t, const char** message, int32_t* cause) {
  *message = last_error.message;
  *cause = last_error.cause;
  return UR_RESULT_ERROR_ADAPTER_SPECIFIC;
}

// Stands in for every other signature: on x86-64 a function may ignore its arguments.
ur_result_t unsupported() { return UR_RESULT_ERROR_UNSUPPORTED_FEATURE; }

DispatchTable make_dispatch_table() {
  DispatchTable table;
  table.fill(reinterpret_cast<void*>(&unsupported));
  SICKLE_IMPLEMENT(table, urAdapterGetLastError, get_last_error);
  add_platform_entries(table);
  add_device_entries(table);
  add_context_entries(table);
  add_kernel_entries(table);
  add_event_entries(table);
  add_queue_entries(table);
  add_command_buffer_entries(table);
  return table;
}

ur_result_t copy_section(ur_api_version_t version, Entry first, Entry end, void** section) {
  // Another version has another layout.
  if (version != UR_API_VERSION_CURRENT) return UR_RESULT_ERROR_UNSUPPORTED_VERSION;
  std::copy(dispatch_table().begin() + slot(first), dispatch_table().begin() + slot(end), section);
  return UR_RESULT_SUCCESS;
}

}  // namespace

const DispatchTable& dispatch_table() {
  static const DispatchTable table = make_dispatch_table();
  return table;
}

ur_result_t report_error(const char* message, CUresult cause) noexcept {
  std::snprintf(last_error.message, sizeof last_error.message, "%s", message);
  last_error.cause = cause;
  return UR_RESULT_ERROR_ADAPTER_SPECIFIC;
}

// The loader fetches the table in sections, and calls through its copy when this is the only adapter. Beside another
// adapter it calls through the pointer at the start of each handle.
#define SICKLE_EXPORT_SECTION(name, first, end)                                                              \
  extern "C" [[gnu::visibility("default")]] ur_result_t urGet##name##ProcAddrTable(ur_api_version_t version, \
                                                                                   void** section) {         \
    return copy_section(version, Entry::first, Entry::end, section);                                         \
  }

SICKLE_EXPORT_SECTION(Adapter, urAdapterGet, urPlatformGet)
SICKLE_EXPORT_SECTION(Platform, urPlatformGet, urContextCreate)
SICKLE_EXPORT_SECTION(Context, urContextCreate, urEventGetInfo)
SICKLE_EXPORT_SECTION(Event, urEventGetInfo, urProgramCreateWithIL)
SICKLE_EXPORT_SECTION(Program, urProgramCreateWithIL, urProgramBuildExp)
SICKLE_EXPORT_SECTION(ProgramExp, urProgramBuildExp, urKernelCreate)
SICKLE_EXPORT_SECTION(Kernel, urKernelCreate, urQueueGetInfo)
SICKLE_EXPORT_SECTION(Queue, urQueueGetInfo, urSamplerCreate)
SICKLE_EXPORT_SECTION(Enqueue, urEnqueueKernelLaunch, urEnqueueUSMDeviceAllocExp)
SICKLE_EXPORT_SECTION(EnqueueExp, urEnqueueUSMDeviceAllocExp, urUSMHostAlloc)
SICKLE_EXPORT_SECTION(USM, urUSMHostAlloc, urUSMPoolCreateExp)
SICKLE_EXPORT_SECTION(CommandBufferExp, urCommandBufferCreateExp, urMemoryExportAllocExportableMemoryExp)
SICKLE_EXPORT_SECTION(UsmP2PExp, urUsmP2PEnablePeerAccessExp, urVirtualMemGranularityGetInfo)
SICKLE_EXPORT_SECTION(Device, urDeviceGet, urLoaderConfigCreate)

}  // namespace sickle::cuda_adapter
