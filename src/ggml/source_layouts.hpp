// With a source tree, the structs around the tables are checked against ggml's own. release.hpp includes this last.
#pragma once

#include <cstddef>

#define SICKLE_SAME_PLACE(type, own, theirs)                                           \
  static_assert(offsetof(type, own) == offsetof(sickle::plugin::host::type, theirs) && \
                    sizeof(type) == sizeof(sickle::plugin::host::type),                \
                "this ggml has changed " #type ", and needs a newer Sickle")

SICKLE_SAME_PLACE(ggml_backend_reg, table, iface);
SICKLE_SAME_PLACE(ggml_backend_device, table, iface);
SICKLE_SAME_PLACE(ggml_backend_device, registry, reg);
SICKLE_SAME_PLACE(ggml_backend_buffer_type, table, iface);
SICKLE_SAME_PLACE(ggml_backend_buffer_type, device, device);
SICKLE_SAME_PLACE(ggml_backend_buffer, type, buft);
SICKLE_SAME_PLACE(ggml_backend_buffer, context, context);
SICKLE_SAME_PLACE(ggml_backend_buffer, bytes, size);
SICKLE_SAME_PLACE(ggml_backend, table, iface);
SICKLE_SAME_PLACE(ggml_backend, device, device);
SICKLE_SAME_PLACE(ggml_backend_event, device, device);

#undef SICKLE_SAME_PLACE
