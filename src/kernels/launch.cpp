#include "kernels/launch.hpp"

namespace sickle {

void hold_places(Grid& grid, const DeviceCaps& caps) {
  if (!caps.overlaps_launches || grid.groups >= caps.compute_units ) return;
  grid.idle_groups = caps.compute_units - static_cast<int>(grid.groups);
  // Only one fits beside a mat-vec.
  grid.local_bytes = std::max(grid.local_bytes, caps.local_memory * 44 / 100);
}

}  // namespace sickle
