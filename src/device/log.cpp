#include "device/log.hpp"

#include <atomic>

#include "device/settings.hpp"

namespace sickle {
namespace {

std::atomic<LogSink> current_sink;

}  // namespace

void log(Level level, std::string_view line) noexcept {
  if (level == Level::debug && !settings().debug) return;
  if (const LogSink sink = current_sink) sink(level, line);
}

void set_log_sink(LogSink sink) { current_sink = sink; }

}  // namespace sickle
