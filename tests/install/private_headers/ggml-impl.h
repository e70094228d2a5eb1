// Stands in for ggml's other private header, as of a release whose graphs have no identifier.
#pragma once

struct ggml_cgraph {};
