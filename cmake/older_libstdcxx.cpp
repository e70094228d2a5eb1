// A plugin gets the libstdc++ that its host has loaded. GCC 14's headers expect this one function from a library newer
// than that of Debian 12 or Ubuntu 22.04, so each of Sickle's libraries carries its own.
#include <string>

template void std::string::_M_replace_cold(char*, std::size_t, const char*, std::size_t, std::size_t);
