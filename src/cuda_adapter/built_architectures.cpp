// The one fact that depends on the build's targets, so that all other objects serve any list.
#include "cuda_adapter/image.hpp"

namespace sickle::cuda_adapter {

const char* built_architecture_names() { return SICKLE_CUDA_ARCHITECTURES; }

}  // namespace sickle::cuda_adapter
