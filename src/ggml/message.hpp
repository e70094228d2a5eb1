#pragma once

#include <locale>
#include <sstream>
#include <string>

namespace sickle::plugin {

// The parts, one after another, with one decimal for floats. The plugin cannot use std::format: users build it with
// their system's compiler, which may be GCC 11 or 12.
template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(1);
  ((text << std::fixed) << ... << parts);
  return text.str();
}

}  // namespace sickle::plugin
