#include "ggml/split_buffers.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <format>
#include <list>
#include <map>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "ggml/tensors.hpp"

namespace sickle::plugin {
namespace {

// Whole rows are whole blocks, and this many are whole tiles of the products.
constexpr int64_t row_step = 128;
// llama.cpp's lists of proportions are this long.
constexpr size_t max_proportions = 16;

std::atomic<bool> was_asked_for;

struct Division {
  std::vector<HostDevice*> devices;
  std::vector<double> proportions;
};

struct SplitType : ggml_backend_buffer_type {
  std::string name;
  std::vector<double> proportions;  // without the zeros at their end
  ShareOrder order;
};

std::vector<HostDevice*> devices_beside(const ggml_backend_device& main) {
  std::vector<HostDevice*> all(ggml_backend_reg_dev_count(main.registry));
  for (size_t i = 0; i < all.size(); ++i) all[i] = &HostDevice::of(ggml_backend_reg_dev_get(main.registry, i));
  return all;
}

class SplitTypes {
 public:
  static SplitTypes& get() {
    static auto* const types = new SplitTypes;  // never destroyed: hosts free their buffers while they exit
    return *types;
  }

  SplitType& request(const SplitType& wanted) {
    const std::scoped_lock lock(mutex_);
    HostDevice* main = &HostDevice::of(wanted.device);
    const bool starts_model = std::exchange(has_allocated_, false) || std::ranges::contains(requested_, main);
    if (starts_model) requested_.clear();
    requested_.push_back(main);

    const auto known = std::ranges::find_if(types_, [&](const SplitType& type) {
      return type.device == main && type.proportions == wanted.proportions && type.order == wanted.order;
    });
    return known == types_.end() ? types_.emplace_back(wanted) : *known;
  }

  Division divide(const SplitType& type) {
    const std::scoped_lock lock(mutex_);
    has_allocated_ = true;
    const bool follows_requests = type.order == ShareOrder::requests && type.proportions.size() <= requested_.size();
    Division division{follows_requests ? requested_ : devices_beside(*type.device), type.proportions};
    if (type.proportions.empty())
      for (const HostDevice* device : division.devices) division.proportions.push_back(device->core.memory().total);
    return division;
  }

 private:
  std::mutex mutex_;
  std::list<SplitType> types_;
  std::vector<HostDevice*> requested_;  // for the latest model
  bool has_allocated_ = false;
};

// Tensors get addresses that no memory has, and that are never used again: programs are cached by address.
std::byte* invent_addresses(size_t bytes) {
  static std::atomic<uintptr_t> next = uintptr_t{1} << 60;
  return reinterpret_cast<std::byte*>(next.fetch_add(round_up(bytes, Device::alignment)));
}

// A buffer's context.
struct SplitBuffer {
  struct Matrix {
    size_t row_bytes;
    std::vector<RowShare> shares;
  };

  static SplitBuffer& of(const ggml_backend_buffer* buffer) { return *static_cast<SplitBuffer*>(buffer->context); }

  // Calls visit(device, its memory, offset from `start`, bytes) for each share of these addresses.
  template <class Visit>
  void for_each_part(const std::byte* start, size_t bytes, const Visit& visit) const {
    for (const auto& [address, matrix] : matrices) {
      for (const RowShare& share : matrix.shares) {
        const std::byte* share_start = address + share.first_row * matrix.row_bytes;
        const std::byte* begin = std::max(start, share_start);
        const std::byte* end = std::min(start + bytes, share_start + share.rows * matrix.row_bytes);
        if (begin < end)
          visit(share.device->core, share.memory.get() + (begin - share_start), begin - start, end - begin);
      }
    }
  }

  std::byte* base;
  Division division;
  std::map<const std::byte*, Matrix> matrices;
};

ggml_status place(ggml_backend_buffer* buffer, ggml_tensor* tensor) {
  if (tensor->view_src) return GGML_STATUS_SUCCESS;
  SplitBuffer& split = SplitBuffer::of(buffer);
  const auto& [devices, proportions] = split.division;
  const int64_t rows = ggml_nrows(tensor);
  SplitBuffer::Matrix matrix{ggml_row_size(tensor->type, tensor->ne[0])};
  const double total = std::accumulate(proportions.begin(), proportions.end(), 0.);
  double so_far = 0;
  int64_t first = 0;
  for (size_t i = 0; i < proportions.size(); ++i) {
    so_far += proportions[i];
    const int64_t boundary = std::llround(so_far / total * rows / row_step) * row_step;
    const int64_t count = (so_far == total ? rows : std::min(boundary, rows)) - first;
    const auto add_share = [&] {
      matrix.shares.push_back({devices[i], first, count, devices[i]->allocate(count * matrix.row_bytes)});
    };
    if (count > 0 && !devices[i]->attempt(add_share)) return GGML_STATUS_ALLOC_FAILED;
    first += count;
  }
  const auto keep = [&] { split.matrices[bytes_of(tensor)] = std::move(matrix); };
  return HostDevice::of(*buffer).attempt(keep) ? GGML_STATUS_SUCCESS : GGML_STATUS_ALLOC_FAILED;
}

void fill_addresses(ggml_backend_buffer* buffer, const std::byte* start, uint8_t value, size_t bytes) {
  HostDevice::of(*buffer).overwrite(start, bytes, [&] {
    SplitBuffer::of(buffer).for_each_part(
        start, bytes, [&](Device& device, std::byte* part, size_t, size_t count) { device.fill(part, value, count); });
  });
}

void write(ggml_backend_buffer* buffer, ggml_tensor* tensor, const void* from, size_t offset, size_t bytes) {
  const auto write_part = [&](Device& device, std::byte* part, size_t at, size_t count) {
    device.write(part, static_cast<const std::byte*>(from) + at, count);
  };
  const std::byte* start = bytes_of(tensor, offset);
  HostDevice::of(*buffer).overwrite(start, bytes,
                                    [&] { SplitBuffer::of(buffer).for_each_part(start, bytes, write_part); });
}

void read(ggml_backend_buffer* buffer, const ggml_tensor* tensor, void* to, size_t offset, size_t bytes) {
  const auto read_part = [&](Device& device, const std::byte* part, size_t at, size_t count) {
    device.read(static_cast<std::byte*>(to) + at, part, count);
  };
  HostDevice::of(*buffer).attempt_or_remember(
      [&] { SplitBuffer::of(buffer).for_each_part(bytes_of(tensor, offset), bytes, read_part); });
}

void free_buffer(ggml_backend_buffer* buffer) {
  const SplitBuffer* split = &SplitBuffer::of(buffer);
  HostDevice::of(*buffer).overwrite(split->base, buffer->bytes, [&] { delete split; });
}

constexpr BufferTable split_buffer_table{
    .free = free_buffer,
    .base = [](ggml_backend_buffer* buffer) -> void* { return SplitBuffer::of(buffer).base; },
    .prepare_tensor = place,
    .fill = [](ggml_backend_buffer* buffer, ggml_tensor* tensor, uint8_t value, size_t offset,
               size_t bytes) { fill_addresses(buffer, bytes_of(tensor, offset), value, bytes); },
    .write = write,
    .read = read,
    .clear = [](ggml_backend_buffer* buffer,
                uint8_t value) { fill_addresses(buffer, SplitBuffer::of(buffer).base, value, buffer->bytes); },
};

// The devices' memory is taken matrix by matrix, once the shapes are known.
ggml_backend_buffer* allocate_split(ggml_backend_buffer_type* type, size_t bytes) {
  ggml_backend_buffer* buffer = nullptr;
  HostDevice::of(type->device).attempt([&] {
    Division division = SplitTypes::get().divide(*static_cast<SplitType*>(type));
    size_t memory = 0;
    for (const HostDevice* device : division.devices) memory += device->core.memory().total;
    if (bytes > memory) throw OutOfMemory(bytes);
    auto* split = new SplitBuffer{invent_addresses(bytes), std::move(division)};
    buffer = ggml_backend_buffer_init(type, split_buffer_table, split, bytes);
  });
  return buffer;
}

constexpr BufferTypeTable split_memory_table{
    .name = [](ggml_backend_buffer_type* type) { return static_cast<SplitType*>(type)->name.c_str(); },
    .allocate = allocate_split,
    .alignment = [](ggml_backend_buffer_type*) { return Device::alignment; },
};

}  // namespace

ggml_backend_buffer_type* split_memory(HostDevice& main, const float* proportions, ShareOrder order) {
  was_asked_for = true;
  ggml_backend_buffer_type* type = nullptr;
  main.attempt([&] {
    SplitType wanted{{split_memory_table, &main}, main.name + "_Split", {}, order};
    const size_t count = proportions ? std::min(ggml_backend_reg_dev_count(main.registry), max_proportions) : 0;
    for (const float proportion : std::span(proportions, count)) {
      if (!std::isfinite(proportion) || proportion < 0)
        throw std::invalid_argument(std::format("rows cannot be split in a proportion of {:.1f}", proportion));
      wanted.proportions.push_back(proportion);
    }
    while (!wanted.proportions.empty() && wanted.proportions.back() == 0) wanted.proportions.pop_back();
    type = &SplitTypes::get().request(wanted);
  });
  return type;
}

bool has_given_split_memory() { return was_asked_for; }

bool is_split(const ggml_backend_buffer_type* type) { return allocator_of(type->table) == allocate_split; }

bool is_split(const ggml_tensor* tensor) {
  return tensor && owner_of(*tensor)->buffer && is_split(owner_of(*tensor)->buffer->type);
}

std::span<const RowShare> shares_of(const ggml_tensor& tensor) {
  return SplitBuffer::of(tensor.buffer).matrices.at(bytes_of(&tensor)).shares;
}

}  // namespace sickle::plugin
