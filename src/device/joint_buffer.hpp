#pragma once

namespace sickle {

// The local memory that joint_matrix takes beside a launch's own.
struct JointBuffer {
  static constexpr int max_group_size = 256, bytes_per_item = 32, bytes = max_group_size * bytes_per_item;
};

}  // namespace sickle
