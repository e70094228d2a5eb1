// The SYCL run-time links to the Unified Runtime by name, so a program's own functions of those names come first.
#include "support/fault.hpp"

#include <dlfcn.h>

#include <cstdint>
#include <mutex>
#include <optional>

namespace sickle::test {
namespace {

constexpr int device_lost = 20;  // in ur_api.h, whose declarations would clash with these

std::mutex mutex;
std::optional<Fault::Schedule> active;
std::string_view first_victim;

bool must_fail(std::string_view function) {
  const std::scoped_lock lock(mutex);
  if (!active || (!active->function.empty() && active->function != function) || active->after-- > 0) return false;
  if (first_victim.empty()) first_victim = function;
  if (!active->lasts) active.reset();
  return true;
}

// Every argument is a pointer or an integer. On x86-64 six of them are in registers, and the others on the stack.
using Word = uintptr_t;
struct StackedWords {
  Word words[12];
};
using Function = int(Word, Word, Word, Word, Word, Word, StackedWords);

Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libur_loader.so.0", RTLD_NOW | RTLD_NOLOAD), name));
}

}  // namespace

Fault::Fault(const Schedule& schedule) {
  const std::scoped_lock lock(mutex);
  active = schedule;
  first_victim = {};
}

Fault::~Fault() {
  const std::scoped_lock lock(mutex);
  active.reset();
}

std::string_view Fault::victim() {
  const std::scoped_lock lock(mutex);
  return first_victim;
}

#define SICKLE_INTERPOSE(name)                                                                       \
  extern "C" [[gnu::visibility("default")]] int name(Word a, Word b, Word c, Word d, Word e, Word f, \
                                                     StackedWords rest) {                            \
    static Function* const function = real(#name);                                                   \
    return must_fail(#name) ? device_lost : function(a, b, c, d, e, f, rest);                        \
  }

SICKLE_INTERPOSE(urContextCreate)
SICKLE_INTERPOSE(urQueueCreate)
SICKLE_INTERPOSE(urQueueFinish)
SICKLE_INTERPOSE(urEventWait)
SICKLE_INTERPOSE(urUSMDeviceAlloc)
SICKLE_INTERPOSE(urUSMHostAlloc)
SICKLE_INTERPOSE(urUSMFree)
SICKLE_INTERPOSE(urEnqueueUSMMemcpy)
SICKLE_INTERPOSE(urEnqueueUSMFill)
SICKLE_INTERPOSE(urEnqueueKernelLaunch)
SICKLE_INTERPOSE(urEnqueueEventsWait)
SICKLE_INTERPOSE(urEnqueueEventsWaitWithBarrier)
SICKLE_INTERPOSE(urEnqueueEventsWaitWithBarrierExt)
SICKLE_INTERPOSE(urCommandBufferCreateExp)
SICKLE_INTERPOSE(urCommandBufferAppendKernelLaunchExp)
SICKLE_INTERPOSE(urCommandBufferFinalizeExp)
SICKLE_INTERPOSE(urEnqueueCommandBufferExp)

}  // namespace sickle::test
