// Sickle gets the libstdc++ of its host or of the system. GCC 14's headers expect these from a library newer than that
// of Debian 12 or Ubuntu 22.04, so each of Sickle's files carries its own.
#include <ios>
#include <string>

template void std::string::_M_replace_cold(char*, std::size_t, const char*, std::size_t, std::size_t);

// <iostream> asks for this name to make sure of a library that sets the standard streams up itself.
void streams_are_set_up() asm("_ZSt21ios_base_library_initv");  // NOLINT(misc-use-internal-linkage)
void streams_are_set_up() {}
static const std::ios_base::Init streams;
